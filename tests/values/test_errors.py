import copy
from datetime import timedelta

import pytest

from lanework.values import control_flow, errors


@pytest.mark.parametrize(
    "error",
    [
        control_flow.Retry(),
        control_flow.Snooze(5, leave_lane=True),
        control_flow.Permanent("no such order"),
        errors.JobFailed("id", "it failed"),
        errors.RedisFull("no room", job_id="id"),
    ],
)
def test_an_error_can_be_copied(error):
    twin = copy.copy(error)
    assert (str(twin), vars(twin)) == (str(error), vars(error))


def test_waits_are_checked_and_kept_as_seconds():
    assert control_flow.Retry(timedelta(minutes=1)).after == control_flow.Snooze(60).seconds == 60.0
    with pytest.raises(errors.ConfigError, match="Snooze"):
        control_flow.Snooze(-1)
