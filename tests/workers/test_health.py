"""A worker that cannot run jobs does not count as one."""

import pytest

from tests.support.holder import state
from tests.support.project import until


@pytest.mark.parametrize("fault", ["raise OSError('no database')", "time.sleep(600)"])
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
