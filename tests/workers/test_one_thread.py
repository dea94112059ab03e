"""With --threads 1 a job has its process's main thread, and async jobs always share one loop."""

import pytest

from tests.support.project import is_gone, reaches, until


def test_a_job_has_the_main_thread_and_an_interrupt_ends_its_sleep_and_then_its_process(project):
    tasks = project.define("""
        import sqlite3

        @app.on_process_start
        def connect():
            global database
            database = sqlite3.connect(":memory:")

        @app.task(max_attempts=1)
        def query():
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            return database.execute("select ?", [os.getpid()]).fetchone()[0]

        @app.task(max_attempts=1, timeout=0.2, stop_grace=600)
        def sleeping():
            time.sleep(600)
    """)
    project.worker("--threads", 1)
    first = tasks.query.enqueue().result(45)
    reaches(job := tasks.sleeping.enqueue(), "failed")
    assert "in sleeping" in job.attempts()[0].traceback
    assert tasks.query.enqueue().result(45) != first
    until(lambda: is_gone(first))


@pytest.mark.parametrize("threads", [1, 8])
def test_async_jobs_and_hooks_share_one_loop_that_keeps_running(project, threads):
    tasks = project.define("""
        import functools

        async def in_the_background():
            while not allowed("background"):
                await asyncio.sleep(0.01)
            record("background")

        @app.on_process_start
        async def connect():
            global loop, background
            loop, background = asyncio.get_running_loop(), asyncio.create_task(in_the_background())

        def plain(function):
            return functools.wraps(function)(lambda *args: function(*args))

        async def is_shared(seconds):
            await asyncio.sleep(seconds)
            return asyncio.get_running_loop() is loop and bool(current().job_id)

        bare = app.task(name="bare", max_attempts=1)(is_shared)
        decorated = app.task(name="decorated", max_attempts=1, timeout=1)(plain(is_shared))

        @app.task(max_attempts=1)
        def own_loop():
            return not asyncio.run(is_shared(0))
    """)
    slow = tasks.decorated.enqueue(600)
    jobs = [tasks.bare.enqueue(0), tasks.decorated.enqueue(0), tasks.own_loop.enqueue()]
    project.worker("--threads", threads)
    assert [job.result(45) for job in jobs] == [True] * 3
    reaches(slow, "failed")
    assert slow.info().message == "The job ran past its timeout of 1 s."
    project.allow("background")
    project.saw("background")
