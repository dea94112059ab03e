"""`job.watch()`."""

import asyncio

import pytest

from lanework import JobNotFound, Permanent, current


def test_a_watcher_sees_each_state_and_each_progress_and_the_end(project):
    tasks = project.define("""
        @app.task(result_ttl=0.001)
        def work():
            run = current()
            run.wait_for("go")
            for done in (1, 2):
                run.progress(done, 2, message=f"page {done}")
                wait_for(f"page {done}")
    """)
    job, seen = tasks.work.enqueue(), []
    for info in job.watch(45):
        seen.append((info.status, info.progress, info.progress_message))
        if len(seen) == 1:
            project.worker()
        elif info.phase == "waiting":
            tasks.app.signal("go")
        elif info.progress_message:
            project.allow(info.progress_message)
    assert (seen[0], ("scheduled", None, None) in seen) == (("queued", None, None), True)
    assert seen[-3:] == [
        ("started", (1, 2), "page 1"),
        ("started", (2, 2), "page 2"),
        ("finished", (2, 2), "page 2"),
    ]


def test_a_watch_ends_at_a_dead_letter_or_its_timeout(flows, lanework):
    @flows.task
    def broken():
        current().progress(0, message="x" * 1000)
        raise Permanent("no")

    job = broken.enqueue()
    watch = job.watch(0.01)
    assert next(watch).status == "queued"
    with pytest.raises(TimeoutError):
        next(watch)
    lanework.drain(raise_errors=False)

    async def seen():
        return [(info.status, len(info.progress_message)) async for info in job.awatch()]

    assert asyncio.run(seen()) == [("failed", 200)]
    with pytest.raises(JobNotFound):
        next(flows.job("nobody").watch())
