"""A worker that cannot run jobs does not count as one."""

import pytest

from tests.support.consumer import state
from tests.support.project import is_gone, until


@pytest.mark.parametrize("fault", ["raise OSError('no database')", "time.sleep(600)"])
@pytest.mark.slow
def test_a_worker_whose_children_cannot_start_leaves_its_queue_dead_until_they_can(project, fault):
    tasks = project.define(
        f"""
        @app.on_process_start
        def connect():
            if allowed("the fault"):
                {fault}

        @app.task
        def job(): ...
        """,
        lease=3,
    )
    worker = project.worker()
    tasks.job.enqueue().result(45)
    project.allow("the fault")
    worker.family()[0].kill()
    job = tasks.job.enqueue()
    until(lambda: state(tasks.app).is_dead)
    (project.folder / "allow-the fault").unlink()
    for child in worker.family():
        child.kill()
    job.result(45)
    until(lambda: state(tasks.app).workers == 1)


@pytest.mark.slow
def test_a_child_whose_loop_is_blocked_by_no_job_is_replaced(project):
    tasks = project.define(
        """
        @app.on_process_start
        async def connect():
            if first_time("process"):
                asyncio.get_running_loop().call_later(0.01, time.sleep, 600)
                record("blocked")

        @app.task
        async def job():
            return os.getpid()
        """,
        lease=3,
    )
    project.worker()
    blocked = project.saw("blocked").pid
    assert tasks.job.using(delay=0.1).enqueue().result(45) != blocked


@pytest.mark.slow
def test_a_child_that_only_finishes_its_jobs_does_not_hide_a_replacement_that_cannot_start(project):
    tasks = project.define(
        """
        @app.on_process_start
        def connect():
            if not first_time("process"):
                wait_for("never")

        @app.task(timeout=None)
        def long():
            os.kill(os.getpid(), signal.SIGTERM)
            wait_for("never")
        """,
        lease=3,
    )
    tasks.long.enqueue()
    project.worker()
    until(lambda: state(tasks.app).running)
    until(lambda: state(tasks.app).workers == 0)
    assert state(tasks.app).running == 1


def test_a_child_that_hangs_in_its_start_up_ends_with_its_worker(project):
    project.define("""
        @app.on_process_start
        def connect():
            record("hangs")
            wait_for("never")

        @app.task
        def job(): ...
    """)
    worker = project.worker()
    child = project.saw("hangs").pid
    worker.process.kill()
    until(lambda: is_gone(child))
