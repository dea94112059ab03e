"""Jobs that wait for room to enqueue do not keep the others from making it."""

import pytest


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.slow
def test_jobs_that_wait_for_room_on_every_thread_get_a_spare_process_to_make_it(project, threads):
    tasks = project.define("""
        app.queue("parts", max_waiting=5)

        @app.task(queue="parts")
        def part(): ...

        @app.task(queue="splits", timeout=2, max_attempts=1)
        def split():
            record("split")
            app.enqueue_many([part.prepare()] * 20)
    """)
    splits = tasks.app.enqueue_many([tasks.split.prepare()] * 3)
    project.burst("--threads", threads, "--log-level", "warning")
    assert ([job.status() for job in splits], project.events()) == (["finished"] * 3, [("split",)] * 3)
