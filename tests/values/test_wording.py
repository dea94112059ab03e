from datetime import UTC, datetime, timedelta

from lanework.values.wording import counted, duration, relative


def test_only_a_count_of_one_is_singular():
    assert [counted(n, "job") for n in (0, 1, 1200)] == ["0 jobs", "1 job", "1,200 jobs"]


def test_a_duration_is_given_in_the_largest_unit_that_fits():
    words = {
        -1: "0 s",
        0.0004: "<1 ms",
        0.25: "250 ms",
        40.4: "40 s",
        90: "1.5 min",
        7200: "2 h",
        1e6: "12 d",
    }
    words |= {59.6: "1 min", 3599: "1 h", 86_390: "1 d"}
    assert {seconds: duration(seconds) for seconds in words} == words


def test_a_time_is_given_as_its_distance_from_now():
    now = datetime.now(UTC)
    moments = [now + timedelta(seconds=seconds) for seconds in (-2.4, 0.5, 600)]
    assert [relative(moment, now) for moment in moments] == ["2 s ago", "just now", "in 10 min"]
