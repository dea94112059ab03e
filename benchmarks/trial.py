"""One queue on one fresh Redis, with its producer and workers. Leaving the block ends them all."""

import json
import os
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
from redis import Redis

from benchmarks.adapters import LANEWORK, lanework
from benchmarks.adapters.base import Adapter
from benchmarks.environment import HERE, ROOT, node_modules, programs
from benchmarks.tally import Tally, now
from lanework.local_redis import LocalRedis

MOST_JOBS = 20_000_000
"""The tally's size. Its file is sparse, so only the slots in use take room."""


class TrialFailed(Exception):
    pass


class Trial:
    def __init__(
        self, adapter: Adapter, url: str, app_url: str, folder: Path, mixed: bool, task: str
    ) -> None:
        self.adapter = adapter
        self.url = url
        self.redis: Any = Redis.from_url(url, socket_timeout=60)
        self.tally = Tally.create(folder / "tally", MOST_JOBS)
        self.enqueued = 0
        self.workers: list[subprocess.Popen[bytes]] = []
        self._producer: subprocess.Popen[bytes] | None = None
        self._proxy: subprocess.Popen[bytes] | None = None
        self._log = folder / "log"
        # From the project's root, the baseline would import this checkout's package in place of its own.
        self._home = ROOT if adapter is LANEWORK else folder
        (folder / HERE.name).symlink_to(HERE)
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("LANEWORK_")}
        self._env |= {
            "BENCHMARK_TALLY": str(folder / "tally"),
            "BENCHMARK_REDIS_URL": url,
            "BENCHMARK_MIXED": "1" if mixed else "",
            "BENCHMARK_TASK": task,
            "LANEWORK_API_TOKEN": os.urandom(16).hex(),
            "LANEWORK_REDIS_URL": app_url,
            "PYTHONPATH": str(self._home),
        }
        if adapter.environment == "node":
            self._env["NODE_PATH"] = str(node_modules())

    @property
    def python(self) -> str:
        return str(programs(self.adapter.environment) / "python")

    def spawn(self, command: list[str], piped: bool = False) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            stdin, stdout = (subprocess.PIPE, subprocess.PIPE) if piped else (subprocess.DEVNULL, log)
            return subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=log,
                cwd=self._home,
                env=self._env,
                start_new_session=True,
            )

    def command(self, *arguments: str) -> list[str]:
        """A `lanework` command of the release on trial."""
        return [str(programs(self.adapter.environment) / "lanework"), *arguments, "-A", lanework.APP]

    def output_of(self, command: list[str]) -> bytes:
        done = subprocess.run(command, capture_output=True, cwd=self._home, env=self._env, timeout=60)
        if done.returncode:
            raise TrialFailed(f"a command exited with status {done.returncode}\n{done.stderr.decode()}")
        return done.stdout

    def failure(self, reason: str) -> TrialFailed:
        log = self._log.read_text(errors="replace") if self._log.exists() else ""
        return TrialFailed("\n".join([reason, *log.splitlines()[-12:]]))

    def ask(self, command: str, timeout: float = 60, **arguments: Any) -> Any:
        """Calls a method of `child.Commands` in the producer."""
        if self._producer is None:
            self._producer = self.spawn(self._child("produce"), piped=True)
        requests, answers = self._producer.stdin, self._producer.stdout
        assert requests and answers
        os.write(requests.fileno(), json.dumps([command, arguments]).encode() + b"\n")
        if not select.select([answers], [], [], timeout)[0]:
            raise self.failure(f"the producer did not finish `{command}` in {timeout:.0f} s")
        if not (line := answers.readline()):
            raise self.failure("the producer exited")
        answer, self.enqueued = json.loads(line)
        return answer

    def fill(self, job: str, count: int, **shape: Any) -> range:
        """Enqueues in bulk, and returns the jobs' numbers."""
        per_call = 50_000 if self.adapter.is_lanework else 1000
        self.ask("fill", timeout=60 + count / 2000, job=job, count=count, per_call=per_call, **shape)
        return range(self.enqueued - count, self.enqueued)

    def start_workers(
        self, processes: int, in_flight: int | None = None, log_level: str | None = "warning"
    ) -> None:
        """`in_flight` is the total of async jobs, which the processes share equally."""
        each = in_flight // processes if in_flight else None
        if self.adapter.is_lanework:
            self.workers.append(
                self.spawn(self.command("worker", *lanework.worker_options(processes, each, log_level)))
            )
        else:
            for _ in range(processes):
                self.workers.append(self.spawn(self._child("work") + ([str(each)] if each else [])))

    def add_delay(self, seconds: float) -> str:
        """Lanework's processes that start from now on reach Redis through a proxy. Returns its URL."""
        command = [self.python, "-m", "benchmarks.delay", str(urlsplit(self.url).port), str(seconds)]
        self._proxy = self.spawn(command, piped=True)
        assert self._proxy.stdout
        if not (port := self._proxy.stdout.readline()):
            raise self.failure("the proxy exited")
        url = self._env["LANEWORK_REDIS_URL"] = f"redis://127.0.0.1:{int(port)}/0"
        return url

    def log_lines(self) -> int:
        return self._log.read_bytes().count(b"\n")

    def start_scheduler(self) -> None:
        self.workers.append(self.spawn(self.command("scheduler")))

    def start_web(self) -> int:
        """Returns its port."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port: int = probe.getsockname()[1]
        self.workers.append(self.spawn(self.command("web", "--host=127.0.0.1", f"--port={port}")))

        def listens() -> bool:
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(listens, "the web process to listen")
        return port

    def stop_workers(self) -> None:
        """A clean shutdown, which requeues what was claimed."""
        for worker in self.workers:
            worker.terminate()
        for worker in self.workers:
            worker.wait(timeout=40)
        self.kill_workers()

    def kill_workers(self) -> None:
        _kill_trees(self.workers)
        self.workers = []

    def check_workers(self) -> None:
        for worker in self.workers:
            if worker.poll() is not None:
                raise self.failure(f"a worker exited with status {worker.returncode}")

    def wait_until(
        self, condition: Callable[[], object], what: str, timeout: float = 30, pause: float = 0.02
    ) -> None:
        deadline = now() + timeout
        while not condition():
            self.check_workers()
            if now() > deadline:
                raise self.failure(f"waited {timeout:.0f} s for {what}")
            time.sleep(pause)

    def wait_until_idle(self, processes: int) -> None:
        """Until that many of Lanework's processes are blocked in Redis, waiting for work."""

        def all_blocked() -> bool:
            return int(self.redis.info("clients")["blocked_clients"]) >= processes

        self.wait_until(all_blocked, "the workers to go idle", timeout=30 + 3 * processes)

    def redis_cpu(self) -> float:
        return cpu_of(self.redis)

    def redis_memory(self) -> int:
        return memory_of(self.redis)

    def close(self) -> None:
        _kill_trees([*self.workers, *filter(None, [self._producer, self._proxy])])
        self.redis.close()

    def _child(self, role: str) -> list[str]:
        if self.adapter.environment == "node":
            return ["node", str(HERE / "adapters" / "node.cjs"), role, self.adapter.name]
        return [self.python, "-m", "benchmarks.child", role, self.adapter.name]


@contextmanager
def fresh_trial(adapter: Adapter, mixed: bool = False, task: str = "") -> Iterator[Trial]:
    """`task` names one of adapters/lanework_features.py for Lanework's app to declare."""
    with LocalRedis() as server, trial_on(adapter, server.url, server.url, mixed, task) as trial:
        yield trial


@contextmanager
def trial_on(
    adapter: Adapter, url: str, app_url: str, mixed: bool = False, task: str = ""
) -> Iterator[Trial]:
    """On a Cluster, `url` is that of one node, and `app_url` is what Lanework connects to."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="lanework-benchmark-"))
        trial = Trial(adapter, url, app_url, Path(folder), mixed, task)
        stack.callback(trial.close)
        yield trial


def cpu_of(server: Any) -> float:
    cpu = server.info("cpu")
    return float(cpu["used_cpu_sys"] + cpu["used_cpu_user"])


def memory_of(server: Any) -> int:
    """Bytes in use, apart from the clients' buffers."""
    return int(server.info("memory")["used_memory"]) - sum(
        int(client["tot-mem"]) for client in server.client_list()
    )


def _kill_trees(roots: list[subprocess.Popen[bytes]]) -> None:
    """SIGKILL for each process and all that it started, which may lead process groups of their own."""
    doomed = []
    for root in roots:
        if root.poll() is None:
            with suppress(psutil.NoSuchProcess):
                parent = psutil.Process(root.pid)
                parent.suspend()  # so that it starts no replacement meanwhile
                doomed += [parent, *parent.children(recursive=True)]
    for process in doomed:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for root in roots:
        with root:  # closes its pipes and reaps it
            pass
