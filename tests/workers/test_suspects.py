"""After a crash or the loss of a whole worker, the culprit is found and no other job is charged."""

from collections import Counter

import pytest

from tests.support.consumer import Consumer, advance, state
from tests.support.project import reaches, until


@pytest.mark.slow
def test_the_culprit_among_many_async_jobs_is_found_without_a_process_for_each(project):
    tasks = project.define("""
        @app.task(max_attempts=1)
        async def fetch(n):
            record(n)
            if first_time(n):
                while n or len(asyncio.all_tasks()) < 16:
                    await asyncio.sleep(0.01)
            if n == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    culprit, *others = tasks.app.enqueue_many(tasks.fetch.prepare(n) for n in range(16))
    project.burst("--log-level", "error")
    assert (culprit.status(), culprit.info().error) == ("failed", "Crash")
    assert {(job.status(), job.info().failures, job.info().crashes) for job in others} == {("finished", 0, 0)}
    assert max(Counter(project.events()).values()) <= 5
    assert len({entry.pid for entry in project.history()}) <= 11


def lose_worker(app):
    advance(app, 31, reclaim=True)


def test_jobs_lost_with_a_worker_twice_are_suspects_and_only_those_that_began_are_charged(app):
    tried, waiting = app.enqueue_many([app.task(name="job")(lambda: None).prepare()] * 2)
    for lost_with in (0, 0):
        assert [claim.metadata.lost_with for claim in Consumer(app).claim()] == [lost_with] * 2
        lose_worker(app)
    for crashes in range(3):
        claims = {claim.job_id: claim for claim in Consumer(app).claim()}
        assert (claims[waiting.id].metadata.lost_with, claims[tried.id].metadata.crashes) == (2, crashes)
        app.store.steps.write(claims[tried.id], "try", 1)
        lose_worker(app)
    assert (len(tried.attempts()), tried.info().crashes) == (5, 3)
    assert (len(waiting.attempts()), waiting.info().crashes) == (2, 0)


def test_a_suspect_that_may_kill_its_container_has_the_whole_worker_to_itself(project):
    tasks = project.define("""
        @app.task(queue="suspects")
        def suspect(name):
            record("began", name)
            wait_for(name)
            record("ended", name)

        @app.task
        def other(name):
            suspect(name)
    """)
    app = tasks.app
    tasks.other.enqueue("before")
    project.worker(processes=2)
    project.saw("began", "before")
    app.store.client.call("HSET", "rq:lw:paused", "queue:suspects", 1)
    for name in "ab":
        app.store.client.call("HSET", f"rq:job:{tasks.suspect.enqueue(name).id}", "more", 1, "lost_with", 2)
    app.store.client.call("HDEL", "rq:lw:paused", "queue:suspects")
    until(lambda: state(app, "suspects").running)
    project.allow("before")
    until(lambda: len(project.events()) == 3)
    after = tasks.other.enqueue("after")
    for name in ("a", "b", "after"):
        project.allow(name)
    reaches(after, "finished")
    until(lambda: len(project.events()) == 8)
    events = project.events()
    assert [what for what, _ in events] == ["began", "ended"] * 4
    assert [name for _, name in events[::2]] == [name for _, name in events[1::2]]
