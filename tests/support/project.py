"""A user's project in a temporary folder, with real `lanework` processes running on it."""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from lanework.queues.jobs.records import Status

PREAMBLE = """\
import asyncio, os, signal, time
from lanework import *
from probes import allowed, first_time, record, wait_for

app = App({url!r}, lease={lease})
"""


def until(condition, seconds=45, what=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or 'a condition'}"
        time.sleep(0.02)
    return value


def reaches(job, status):
    until(lambda: job.status() == Status(status), what=f"{job} to be {status}")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Event(NamedTuple):
    event: tuple
    time: float
    pid: int


class Running:
    def __init__(self, command, folder, env, log):
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.STDOUT
            )
        self.pid = self.process.pid

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def says(self, text):
        until(lambda: text in self.output, what=f"{text!r} in the log")
        return self

    def family(self):
        """The processes under this one."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                return psutil.Process(self.pid).children(recursive=True)
        return []

    def signal_all(self, number):
        for process in [self.process, *self.family()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def wait(self, seconds=60):
        return self.process.wait(seconds)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.wait()


class Project:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.env = {"LANEWORK_APP": "tasks", "LANEWORK_REDIS_URL": url, "PROJECT_FOLDER": str(folder)}
        self._started, self._apps = [], []
        shutil.copy(Path(__file__).with_name("probes.py"), folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for running in self._started:
            running.kill()
            print(f"--- {running.process.args[3:]}\n{running.output[-6000:]}")  # shown if the test failed
        for app in self._apps:
            app.store.client.close()

    def define(self, source, *, lease=30, module="tasks"):
        """Writes the module, with `app` and the probes in place, and imports it for the test."""
        path = self.folder / f"{module}.py"
        path.write_text(PREAMBLE.format(url=self.url, lease=lease) + textwrap.dedent(source))
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)
        sys.modules["probes"] = importlib.import_module("tests.support.probes")
        loaded = importlib.util.module_from_spec(importlib.util.spec_from_file_location(module, path))
        loaded.__spec__.loader.exec_module(loaded)
        self._apps.append(loaded.app)
        return loaded

    def start(self, *arguments, env=None):
        command = [sys.executable, "-m", "lanework", *map(str, arguments)]
        log = self.folder / f"log-{len(self._started)}"
        self._started.append(Running(command, self.folder, os.environ | self.env | (env or {}), log))
        return self._started[-1]

    def worker(self, *arguments, processes=1, env=None):
        return self.start("worker", "--processes", processes, *arguments, env=env)

    def burst(self, *arguments, **options):
        worker = self.worker("--burst", *arguments, **options)
        assert worker.wait(100) == 0
        return worker

    def run(self, *arguments, env=None, stdin=None):
        """A command that ends by itself. Returns the CompletedProcess."""
        return subprocess.run(
            [sys.executable, "-m", "lanework", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.env | (env or {}),
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=60,
        )

    def allow(self, name):
        (self.folder / f"allow-{name}").touch()

    def history(self):
        path = self.folder / "events"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [Event(tuple(e["event"]), e["time"], e["pid"]) for e in map(json.loads, lines)]

    def events(self):
        return [entry.event for entry in self.history()]

    def saw(self, *event, times=1):
        """Waits for the event, and returns its latest entry."""

        def enough():
            found = [entry for entry in self.history() if entry.event == event]
            return found if len(found) >= times else None

        return until(enough, what=f"{event} x{times}")[-1]
