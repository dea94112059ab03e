import copy
from datetime import timedelta

import pytest

from lanework.values import errors


@pytest.mark.parametrize(
    "error",
    [
        errors.Retry(),
        errors.Snooze(5, leave_lane=True),
        errors.Permanent("no such order"),
        errors.JobFailed("id", "it failed"),
        errors.RedisFull("no room", job_id="id"),
    ],
)
def test_an_error_can_be_copied(error):
    twin = copy.copy(error)
    assert (str(twin), vars(twin)) == (str(error), vars(error))


def test_waits_are_checked_and_kept_as_seconds():
    assert errors.Retry(timedelta(minutes=1)).after == errors.Snooze(60).seconds == 60.0
    with pytest.raises(errors.ConfigError, match="Snooze"):
        errors.Snooze(-1)
