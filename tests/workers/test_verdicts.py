import pytest

from lanework import Backoff, Retry, Unavailable
from lanework.queues.claims import Claim, Ending, Failure, Notes
from lanework.tasks.options import Policy
from lanework.workers import verdicts
from lanework.workers.failures import describe

NOW = 10**12


def claim(**notes):
    return Claim("id", "token", "default", "task", None, b"", NOW, Notes(**notes))


@pytest.mark.parametrize(("failures", "longest"), [(0, 2), (1, 4), (5, 64), (18, 3600)])
def test_the_default_wait_doubles_up_to_an_hour(failures, longest):
    outcome = verdicts.after_error(claim(failures=failures), Policy(), OSError(), 0)
    assert outcome.ending is Ending.RETRY
    assert longest * 500 <= outcome.how["delay"] <= longest * 1000


def test_the_twentieth_failure_is_the_last():
    assert verdicts.after_error(claim(failures=19), Policy(), OSError(), 0).ending is Ending.DEAD


def test_retry_after_overrides_the_backoff_and_permanent_on():
    policy = Policy(backoff=Backoff(base=100), permanent_on=(Exception,))
    assert verdicts.after_error(claim(), policy, Retry(after=7), 0).how["delay"] == 7000


def test_a_redis_outage_inside_a_job_spends_no_attempt():
    assert (
        verdicts.after_error(claim(), Policy(max_attempts=1), Unavailable("down"), 0).ending is Ending.SNOOZE
    )


@pytest.mark.parametrize(("waited", "ending"), [(3599, Ending.UNKNOWN), (3600, Ending.DEAD)])
def test_an_unknown_task_is_offered_again_for_an_hour(waited, ending):
    waiting = claim(unknown_since=NOW - waited * 1000)
    assert verdicts.cannot_run(waiting, Policy(), Failure("UnknownTask", "")).ending is ending


def test_only_a_job_that_crashed_alone_is_blamed():
    crashed = claim(crashes=9)
    assert verdicts.after_crash(crashed, Policy(), "died", alone=False).ending is Ending.CRASH
    assert verdicts.after_crash(crashed, Policy(), "died", alone=True).ending is Ending.DEAD


def test_lapsed_leases_have_their_own_cap():
    assert verdicts.before_start(claim(lapses=9), Policy(max_attempts=1)) is None
    assert verdicts.before_start(claim(lapses=10), Policy()).ending is Ending.DEAD


def test_an_error_that_cannot_be_printed_or_is_huge_is_still_described():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    assert describe(Unprintable()).error == "Unprintable"
    assert sum(map(len, describe(OSError("x" * 10**6)))) < 14_000


def test_max_age_spares_a_job_that_is_going_on_from_a_checkpoint():
    policy = Policy(max_age=3)
    assert verdicts.before_start(claim(since=1), policy).ending is Ending.DEAD
    assert verdicts.before_start(claim(cursor=b"1", since=1), policy) is None
