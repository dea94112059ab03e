"""An error in one piece of maintenance stops nothing else."""

import pytest

from lanework import ConfigError, RedisFull, Unavailable
from tests.support.clock import Maintainer, step
from tests.support.consumer import advance


@pytest.fixture
def deny(redis):
    """Has Redis refuse a command, as a managed server may."""
    yield lambda command: redis.execute_command("ACL", "SETUSER", "default", f"-{command}")
    redis.execute_command("ACL", "SETUSER", "default", "+@all")


def failing(app):
    return [alert.subject for alert in app.store.open_alerts.read() if alert.kind == "maintenance_failed"]


@pytest.mark.parametrize("error", [KeyError, RedisFull, Unavailable, ConfigError])
def test_a_periodic_task_that_fails_is_logged_once_and_alerts_and_the_next_still_runs(app, caplog, error):
    caplog.set_level("INFO", "lanework")
    errors, calls = [error("hunter2")] * 6, []

    def broken():
        if errors:
            raise errors.pop()

    scheduler = Maintainer(app, periodic_tasks=[(0, broken), (0, lambda: calls.append(1))])
    scheduler()
    (alert,) = app.store.open_alerts.read()
    assert alert.subject.endswith("broken") and error.__name__ in alert.message
    assert "hunter2" not in alert.message
    scheduler()
    scheduler()
    assert len(calls) >= 8
    assert [record.levelname for record in caplog.records] == ["ERROR", "INFO"]
    advance(app, 31)
    app.store.alerts.review([], [])
    assert app.store.open_alerts.read() == []


def test_a_part_of_the_round_that_fails_leaves_the_other_parts_and_the_periodic_tasks_running(
    app, redis, consumer, deny, caplog
):
    task, calls = app.task(name="ship")(lambda: None), []
    finished = task.enqueue()
    consumer.finish(*consumer.claim(), keep=1000)
    delayed = task.using(delay=1).enqueue()
    step(app, 2)
    deny("spop")
    scheduler = Maintainer(app, periodic_tasks=[(0, lambda: calls.append(1))])
    scheduler()
    assert failing(app) == ["round: lanes"]
    assert (delayed.status(), redis.exists(f"rq:job:{finished.id}")) == ("queued", 0)
    assert calls
    assert len(caplog.records) == 1


@pytest.mark.parametrize("command", ["worker", "scheduler"])
def test_a_process_whose_round_fails_goes_on_and_announces_it(project, deny, command):
    project.define("@app.task\ndef add(a, b): return a + b")
    deny("spop")
    process = project.start(command)
    process.says("Alert (maintenance_failed): Maintenance (round: lanes) fails")
    assert process.process.poll() is None
    assert process.output.count("failed, and will be tried again") == 1
