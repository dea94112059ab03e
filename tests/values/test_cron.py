from datetime import UTC, datetime

import pytest

from lanework import App
from lanework.values.cron import Cron, Interval
from lanework.values.errors import ConfigError


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("expression", "tick"),
    [
        ("@hourly", "2030-01-02 11:00"),
        (" @Daily ", "2030-01-03 00:00"),
        ("@weekly", "2030-01-06 00:00"),
        ("@monthly", "2030-02-01 00:00"),
        ("@yearly", "2031-01-01 00:00"),
        ("*/10 * * * * *", "2030-01-02 10:30:10"),
        ("0 0 13 * fri", "2030-01-04 00:00"),
    ],
)
def test_the_next_tick(expression, tick):
    assert Cron(expression).after(at("2030-01-02 10:30")) == at(tick)


@pytest.mark.parametrize(
    ("expression", "tz", "named"),
    [
        ("61 * * * *", "UTC", "Bad minute"),
        ("* * *", "UTC", "number of fields"),
        ("@reboot", "UTC", "@daily"),
        ("0 0 30 2 *", "UTC", "day-of-month"),
        ("0 0 */31 2 1#5", "UTC", "No date"),
        (5, "UTC", "must be of type str"),
        ("@daily", "Europe/Warshaw", "no time zone"),
        ("@daily", "Europe", "no time zone"),
        ("@daily", "", "no time zone"),
    ],
)
def test_a_bad_expression_or_zone_fails_where_it_is_declared(expression, tz, named):
    with pytest.raises(ConfigError, match=named):
        App().cron(expression, tz=tz)


def test_the_repeated_hour_has_no_second_tick():
    cron = Cron("30 2 * * *", "Europe/Warsaw")
    second_0210 = at("2030-10-27 01:10")
    assert cron.after(second_0210) == at("2030-10-28 01:30")
    assert cron.latest(at("2030-10-20 00:30"), second_0210) == at("2030-10-27 00:30")


@pytest.mark.parametrize("recurrence", [Cron("*/5 * * * *"), Interval(300)])
@pytest.mark.parametrize(
    ("late", "tick"), [(0, 0), (299, 0), (300, 300), (301, 300), (10**8 + 7, 99_999_900)]
)
def test_the_latest_tick_after_downtime(recurrence, late, tick):
    assert recurrence.latest(3000, 3000 + late) == 3000 + tick
