import pytest

from lanework import Backoff, Permanent, RedisFull, Retry, Snooze, Unavailable
from lanework.queues.claims.values import Claim, Ending, Metadata, RunFailure
from lanework.tasks.options import Policy
from lanework.workers import retry_policy
from lanework.workers.failures import describe

NOW = 10**12
URL = "redis://own"


def claim(**metadata):
    return Claim("id", "token", "default", "task", None, b"", NOW, Metadata(**metadata))


def after_error(claim, policy, error):
    return retry_policy.after_error(claim, policy, error, 0, URL)


@pytest.mark.parametrize(("failures", "longest"), [(0, 2), (1, 4), (5, 64), (18, 3600)])
def test_the_default_wait_doubles_up_to_an_hour(failures, longest):
    outcome = after_error(claim(failures=failures), Policy(), OSError())
    assert outcome.ending is Ending.RETRY
    assert longest * 500 <= outcome.details["delay"] <= longest * 1000


def test_the_twentieth_failure_is_the_last():
    assert after_error(claim(failures=19), Policy(), OSError()).ending is Ending.DEAD


def test_retry_after_overrides_the_backoff_and_permanent_on():
    policy = Policy(backoff=Backoff(base=100), permanent_on=(Exception,))
    assert after_error(claim(), policy, Retry(after=7)).details["delay"] == 7000


@pytest.mark.parametrize(("waited", "ending"), [(3599, Ending.UNKNOWN_TASK), (3600, Ending.DEAD)])
def test_an_unknown_task_is_offered_again_for_an_hour(waited, ending):
    waiting = claim(unknown_since=NOW - waited * 1000)
    assert retry_policy.cannot_run(waiting, Policy(), RunFailure("UnknownTask", "")).ending is ending


def test_an_error_that_cannot_be_printed_or_is_huge_is_still_described():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    assert describe(Unprintable()).error == "Unprintable"
    assert sum(map(len, describe(OSError("x" * 10**6)))) < 14_000


def test_max_age_spares_a_job_that_is_going_on_from_a_checkpoint():
    policy = Policy(max_age=3)
    assert retry_policy.before_start(claim(since=1), policy).ending is Ending.DEAD
    assert retry_policy.before_start(claim(cursor=b"1", since=1), policy) is None


def test_an_outage_of_the_apps_own_redis_spends_no_attempt_but_is_not_free_for_ever():
    policy, error = Policy(max_attempts=1), Unavailable("down", url=URL)
    free = after_error(claim(outages=retry_policy.MOST_FREE_OUTAGES - 1), policy, error)
    assert (free.ending, free.details["label"], free.details["delay"]) == (Ending.SNOOZE, "outage", 60_000)
    assert after_error(claim(outages=retry_policy.MOST_FREE_OUTAGES), policy, error).ending is Ending.DEAD


@pytest.mark.parametrize(
    "error", [Unavailable("down", url="redis://other"), Unavailable("no table"), RedisFull("full")]
)
def test_any_other_unavailable_spends_an_attempt(error):
    assert after_error(claim(), Policy(), error).ending is Ending.RETRY


def test_a_job_that_has_waited_in_vain_for_room_is_a_dead_letter():
    error = RedisFull("full")
    error.waited = True
    assert after_error(claim(), Policy(), error).ending is Ending.DEAD


def group(*errors):
    return ExceptionGroup("outer", [ExceptionGroup("inner", list(errors))])


def test_a_groups_dead_letter_names_the_error_that_made_it_one():
    failure = after_error(claim(), Policy(), group(OSError(), Permanent("no such card"))).details["failure"]
    assert failure[:2] == ("ExceptionGroup", "outer (1 sub-exception): Permanent: no such card")


@pytest.mark.parametrize(
    ("error", "ending", "delay"),
    [
        (group(OSError(), Permanent("no")), Ending.DEAD, None),
        (group(Snooze(5), KeyError()), Ending.DEAD, None),
        (group(Snooze(5), Snooze(60)), Ending.SNOOZE, 60_000),
        (group(Snooze(60), Unavailable("down", url=URL)), Ending.SNOOZE, 60_000),
        (group(Snooze(60), OSError()), Ending.RETRY, 60_000),
        (group(Retry(after=7), Retry(after=3)), Ending.RETRY, 7000),
    ],
)
def test_the_gravest_error_in_a_group_decides(error, ending, delay):
    outcome = after_error(claim(), Policy(permanent_on=(KeyError,)), error)
    assert (outcome.ending, outcome.details.get("delay")) == (ending, delay)


def test_only_a_job_that_crashed_alone_is_blamed():
    crashed = claim(crashes=9)
    assert retry_policy.after_crash(crashed, Policy(), "died", among=2).ending is Ending.CRASH
    assert retry_policy.after_crash(crashed, Policy(), "died", among=1).ending is Ending.DEAD


def test_only_a_job_that_was_lost_alone_is_blamed():
    assert (
        retry_policy.before_start(claim(lease_expiries=50, lost_with=1, crashes=2), Policy(max_attempts=1))
        is None
    )
    assert (
        retry_policy.before_start(claim(lease_expiries=5, lost_with=1, crashes=3), Policy()).ending
        is Ending.DEAD
    )
