from datetime import timedelta
from random import Random

import pytest

from lanework.values.backoff import Backoff
from lanework.values.errors import ConfigError


@pytest.mark.parametrize(("failures", "longest"), [(1, 2), (2, 4), (11, 2048), (12, 3600), (10**6, 3600)])
def test_waits_double_to_the_cap_and_spread_over_the_upper_half(failures, longest):
    rng = Random(1)
    waits = [Backoff().delay(failures, rng) / longest for _ in range(500)]
    assert 0.5 <= min(waits) < 0.55
    assert 0.95 < max(waits) <= 1


def test_it_takes_timedeltas():
    assert Backoff(timedelta(seconds=2), timedelta(hours=1)) == Backoff()


@pytest.mark.parametrize("options", [{"base": -1}, {"cap": "1h"}, {"base": 10, "cap": 5}])
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError, match="Backoff"):
        Backoff(**options)
