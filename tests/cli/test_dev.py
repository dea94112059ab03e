"""The default address is moved to a port of our own, so no test comes near a developer's Redis."""

import os
import re
import signal
import socket
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from lanework import App, Unavailable
from lanework.cli.commands import dev
from tests.support.project import Running, is_gone, reaches, until

TASKS = """
from lanework import App
from probes import record, wait_for

app = App()

@app.task
def slow():
    record("began")
    wait_for("end")
    return "done"
"""
LAUNCHER = """
import lanework.tasks.app_state, lanework.cli.commands.dev, lanework.cli.main
assert lanework.tasks.app_state.DEFAULT_URL
lanework.tasks.app_state.DEFAULT_URL = {url!r}
lanework.cli.commands.dev.DEFAULT_PORT = {web_port}
lanework.cli.main.main()
"""


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture
def free_url():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"redis://127.0.0.1:{server.getsockname()[1]}/0"


@pytest.fixture
def start_dev(project, taken_port):
    (project.folder / "tasks.py").write_text(TASKS)
    started = []

    def start(url, *options):
        command = [sys.executable, "-c", LAUNCHER.format(url=url, web_port=taken_port), "dev", "-A", "tasks"]
        env = os.environ | {"PROJECT_FOLDER": str(project.folder), "LANEWORK_BURST": "1"}
        log = project.folder / f"dev-{len(started)}"
        started.append(Running([*command, "--processes", "1", *options], project.folder, env, log))
        return started[-1]

    yield start
    for running in started:
        running.kill()
        print(running.output)


def test_dev_brings_its_own_redis_stops_it_last_and_finds_its_data_again(project, start_dev, free_url):
    first = (
        start_dev(free_url).says("private Redis").says("Scheduler").says("serves default").says("Serving on")
    )
    page = re.search(r"Serving on (\S+)", first.output)[1]
    assert build_opener(ProxyHandler({})).open(f"{page}/healthz", timeout=30).status == 200
    producer = App(free_url)
    job = producer.task_named("tasks.slow").enqueue()
    project.saw("began")
    family = first.family()
    first.process.send_signal(signal.SIGINT)
    first.says("Stopping.")
    project.allow("end")
    assert first.wait() == 0
    until(lambda: all(is_gone(process.pid) for process in family))
    assert "Traceback" not in first.output and "unavailable" not in first.output

    second = start_dev(free_url, "--no-web").says("private Redis")
    assert job.result(0) == "done"
    producer.store.client.close()
    assert second.stop() == 0


def test_an_app_may_use_redis_while_it_is_imported(project, start_dev, free_url):
    (project.folder / "tasks.py").write_text(TASKS + "app.schedules.add('s', slow.prepare(), '@yearly')")
    assert start_dev(free_url, "--no-web").says("serves default").stop() == 0


def test_an_app_that_names_its_own_redis_leaves_no_private_one(project, app, start_dev, free_url):
    (project.folder / "tasks.py").write_text(TASKS.replace("App()", f"App({app.store.client.url!r})"))
    running = start_dev(free_url, "--no-web").says(f"serves default on {app.store.client.safe_url}")
    with pytest.raises(Unavailable):
        App(free_url).store.client.call("PING")
    assert not (project.folder / ".lanework").exists()
    assert running.stop() == 0 and "private" not in running.output


def test_dev_uses_a_redis_that_listens_and_a_second_ctrl_c_does_not_wait(project, app, start_dev):
    running = start_dev(app.store.client.url, "--no-web", "--shutdown-grace", "1h").says("serves default")
    reaches(app.task_named("tasks.slow").enqueue(), "started")
    project.saw("began")
    until(lambda: running.process.send_signal(signal.SIGINT) or running.process.poll() is not None)
    assert running.wait() == 0
    assert app.store.client.call("PING") and not (project.folder / ".lanework").exists()


def test_dev_stops_everything_when_a_part_cannot_start(app, start_dev, taken_port):
    running = start_dev(app.store.client.url, "--port", str(taken_port))
    assert running.wait() == 1
    assert "Cannot listen" in running.output and "`lanework web` exited with status 1" in running.output


def test_a_configured_redis_is_never_replaced_by_a_private_one(free_url):
    assert dev._private_redis(App(free_url)) is None
