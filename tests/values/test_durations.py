from datetime import timedelta

import pytest

from lanework.values.durations import seconds
from lanework.values.errors import ConfigError


def test_numbers_and_timedeltas_give_seconds():
    assert seconds(90, "delay") == seconds(timedelta(minutes=1.5), "delay") == 90.0
    assert seconds(0, "delay", allow_zero=True) == 0


@pytest.mark.parametrize(
    "value", [True, "5", None, float("nan"), float("inf"), -1, 0, 2**1024, timedelta.max]
)
def test_a_refusal_names_the_option(value):
    with pytest.raises(ConfigError, match="timeout"):
        seconds(value, "timeout")
