"""The processes of a run. Like a platform, it starts again whatever dies."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from lanework import App, InvalidState, JobNotFound, Unavailable
from lanework.queues.connection.keys import Key
from lanework.values.encoding.codec import decode_call
from tests.chaos import remote
from tests.chaos.callers import Callers
from tests.chaos.handles import read_attempts
from tests.chaos.history import PRODUCERS, WITH_HANDLER, Death, Event, Harm, History, Step
from tests.support.consumer import stores_of
from tests.support.project import until
from tests.support.proxy import Proxy

QUEUES = ("default", "other")

_ROOT = Path(__file__).parents[2]
_STANDSTILL_SECONDS = 60
_IN_WORKFLOWS = ("order", "ship")
_UNCOUNTED = ("filler", "index", "note_death", "refund", "price", "receipt", "tick", *_IN_WORKFLOWS)
_DEATHS = {
    "Permanent": Death.PLANNED,
    "OutcomeUnknown": Death.UNKNOWN_OUTCOME,
    "Crash": Death.CRASHES,
    "WorkerLost": Death.CRASHES,
}


class Member:
    """One producer, worker or scheduler, through all its restarts."""

    def __init__(self, number, role, arguments, folder, env, proxy):
        self.number, self.role, self.proxy = number, role, proxy
        self.signals, self.network = threading.Lock(), threading.Lock()
        self.log = folder / f"{role}-{number}.log"
        self._launch = {"args": [sys.executable, "-m", *map(str, arguments)], "cwd": folder, "env": env}
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(**self._launch, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.signaled = False

    def family(self):
        """Its own process first."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                own = psutil.Process(self.process.pid)
                return [own, *own.children(recursive=True)]
        return []

    @property
    def is_done(self):
        return self.role == "producer" and self.process.poll() == 0


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Fleet:
    """With `port`, each member reaches Redis through a proxy of its own. `package` holds another lanework."""

    def __init__(self, folder, url, *, lease, port=None, package=None, key_ttl=86400):
        self.folder, self.lease, self.members, self.complaints = folder, lease, [], []
        self.history = History(folder)
        self.app, self._port = App(url), port
        self._callers = callers = Callers(self.app, self.history, self.complaints)
        requests = {"cancel": callers.cancel, "wait_for": callers.wait_for, "kill_member": self._kill_member}
        self.remote = remote.Remote(self.history, requests)
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("LANEWORK_")},
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, (package, _ROOT)))),
            "LANEWORK_APP": "tests.chaos.tasks",
            "LANEWORK_REDIS_URL": url,
            "LANEWORK_LOG_LEVEL": "warning",
            "CHAOS_FOLDER": str(folder),
            "CHAOS_MEMBER": "0",
            "CHAOS_REMOTE": str(self.remote.port),
            "CHAOS_LEASE": str(lease),
            "CHAOS_KEY_TTL": str(key_ttl),
        }
        self._closing = threading.Event()
        self._threads = [
            threading.Thread(target=self._keep, args=(periodic_task,), daemon=True)
            for periodic_task in (self._restart_the_dead, self._clear_dead_letters, self._notice_stalls)
        ]

    def __enter__(self):
        self._answered_at = time.monotonic()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._close()
        self._callers.close()
        for member in self.members:
            send(member.family(), signal.SIGKILL)
            member.process.wait()
            if member.proxy:
                member.proxy.close()
        self.remote.close()
        self.history.close()
        self.app.store.client.close()

    def add(self, role, *arguments):
        number, proxy = len(self.members) + 1, self._port and Proxy(self._port)
        env = self.env | {"CHAOS_MEMBER": str(number)} | ({"LANEWORK_REDIS_URL": proxy.url} if proxy else {})
        if role == "worker":
            env.pop("CHAOS_OUTBOX", None)
        command = ("tests.chaos.producer",) if role == "producer" else ("lanework", role)
        self.members.append(Member(number, role, (*command, *arguments), self.folder, env, proxy))
        return self.members[-1]

    def add_worker(self, threads=8):
        return self.add("worker", "--processes", 1, "--threads", threads, "--shutdown-grace", 2)

    def add_producers(self, mix, seed, jobs, seconds):
        for index in range(PRODUCERS):
            self.add("producer", mix, index, seed, -(-jobs // PRODUCERS), time.monotonic(), seconds)

    @contextlib.contextmanager
    def stopped(self, member):
        """The gap of a deploy."""
        self.members.remove(member)
        try:
            member.process.terminate()
            member.process.wait(60)
            yield
        finally:
            member.start()
            self.members.insert(member.number - 1, member)

    def stop_producing(self):
        (self.folder / "enough").touch()

    def fill_history(self):
        """Has the workers finish jobs until the first of them has had to make room."""
        self._await(
            lambda: self.app.store.client.call(
                "HEXISTS", Key.tasks.under(self.app.store.client.prefix), "filler"
            )
        )
        filler = self.app.task_named("filler")
        first = filler.enqueue()
        while not self.complaints:
            try:
                first.status()
            except JobNotFound:
                return
            self.app.enqueue_many(filler.prepare() for _ in range(200))
            self._await(self._is_idle)

    def _await(self, condition):
        until(lambda: self.complaints or condition(), what="the history to fill")

    def finished(self):
        """By Redis's own count, without debounced jobs, workflows and the jobs that filled the history."""
        return sum(each.finished for each in self.app.store.stats.by_task() if each.task not in _UNCOUNTED)

    def clients(self):
        """One for each shard."""
        return [store.client for store in stores_of(self.app)]

    def _is_idle(self):
        states = self.app.store.queues.states(QUEUES)
        return not any(s.ready + s.deferred + s.scheduled + s.running + s.dead for s in states)

    def drain(self, standstill=_STANDSTILL_SECONDS):
        """Wait until all is produced and done, or nothing has finished for a long time."""
        finished, moved_at = -1, time.monotonic()
        while time.monotonic() < moved_at + standstill and not self.complaints:
            produced = all(member.is_done for member in self.members if member.role == "producer")
            with contextlib.suppress(Unavailable):
                if produced and self._is_idle() and self._callers.are_done():
                    return
                if finished != (finished := self.finished()):
                    moved_at = time.monotonic()
            time.sleep(0.1)
        self.complaints.append(f"The work was left undone: {self.app.store.queues.states(QUEUES)}")

    def stop(self):
        self._close()
        for member in self.members:
            member.process.terminate()
        for member in self.members:
            member.process.wait(60)
            if "thread failed" in member.log.read_text(errors="replace"):
                self.complaints.append(f"A process of {member.role} {member.number} failed: see {member.log}")

    def _close(self):
        self._closing.set()
        for thread in self._threads:
            thread.join()

    def _keep(self, periodic_task):
        while not self._closing.wait(0.1):
            try:
                periodic_task()
            except (Unavailable, InvalidState, JobNotFound):
                pass
            except Exception as error:
                self.complaints.append(f"{periodic_task.__name__} raised {error!r}")

    def _restart_the_dead(self):
        for member in self.members:
            if member.process.poll() is not None and not member.is_done:
                if not member.signaled:
                    self.complaints.append(f"{member.role} {member.number} exited unasked: see {member.log}")
                member.start()

    def _kill_member(self, job, number):
        """What the kernel does to a container in which one job has taken all the memory."""
        member = self.members[int(number) - 1]
        with self.history.harm(Harm.KILLED_BY_JOB, member.number):
            member.signaled = True
            send(member.family(), signal.SIGKILL)

    def _notice_stalls(self):
        """A machine or a disk that stands still is an outage too, though nobody ordered it."""
        for client in self.clients():
            client.call("EXISTS", Key.settings.under(client.prefix))
        since, self._answered_at = self._answered_at, time.monotonic()
        if self._answered_at - since > self.lease / 2:
            self.history.write(Event.HARM_BEGAN, Harm.OUTAGE, at=since)
            self.history.write(Event.HARM_ENDED, Harm.OUTAGE)

    def _clear_dead_letters(self):
        for client, queue in itertools.product(self.clients(), QUEUES):
            for job_id in client.call("ZRANGE", Key.failed.under(client.prefix, queue), 0, 50):
                job = self.app.job(job_id.decode())
                if job.info().task in _IN_WORKFLOWS:
                    self._discard(job)
                else:
                    self._retry(job, client)

    def _discard(self, job):
        """Its order is refunded, so a retry must be refused."""
        try:
            job.retry()
        except InvalidState:
            job.discard()
        else:
            self.complaints.append(f"Job {job.id} was retried though it was handled.")

    def _retry(self, job, client):
        """What an operator does: ask the remote service what really happened, then retry."""
        call = client.call("HGET", Key.job.under(client.prefix, job.id), "data")
        flavour, number, *_ = decode_call(call)[2]
        death = _DEATHS.get(job.info().error, Death.OTHER)
        read_attempts(self.history, job, number)
        self.remote.approved.add(number)
        for step in job.steps():
            if not step.done and remote.call(self.remote.port, "audit", number, Step[step.name]):
                job.mark_step_done(step.name, "yes")
            elif not step.done:
                job.redo_step(step.name)
        self.history.write(Event.RETRIED_BY_OPERATOR, death, number, detail=flavour)
        job.retry(force=flavour in WITH_HANDLER)
