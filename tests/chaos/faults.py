"""The faults. Each runs on a thread of its own, so they overlap unless they need the same target."""

import contextlib
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil

from lanework.queues.connection.keys import Key
from tests.chaos.evidence import note
from tests.chaos.fleet import send
from tests.chaos.history import Event, Harm, identity
from tests.support.topologies import ask

_SHARES = {
    "sigkill": 5,
    "sigterm": 3,
    "sigstop": 4,
    "cut": 3,
    "delay": 2,
    "silence": 2,
    "drop_reply": 5,
    "script_flush": 2,
    "redis_full": 1,
    "redis_squeezed": 1,
    "clock_step": 1,
    "redis_killed": 1,
    "redis_frozen": 1,
}
KINDS = len(_SHARES)
_ROLES = {"worker": 3, "producer": 1, "scheduler": 1}


def set_clock(fleet, milliseconds):
    """Puts Redis's clock, as the scripts see it, so far ahead."""
    client = fleet.app.store.client
    note(fleet.folder, f"the clock is set {milliseconds // 1000} s ahead")
    with fleet.history.harm(Harm.CLOCK_STEP):
        client.call("HSET", Key.settings.under(client.prefix), "clock", milliseconds)


class Faults:
    shares = _SHARES

    def __init__(self, fleet, server, seed, maxmemory):
        self.done = Counter()
        self._fleet, self._server, self._seed, self._maxmemory = fleet, server, seed, maxmemory
        self._redis = threading.Lock()
        self._harm = fleet.history.harm

    def inject(self, count, seconds):
        dice, began = random.Random(self._seed), time.monotonic()
        # One of each kind comes first, so that a short run meets them all.
        kinds = dice.sample(list(self.shares), len(self.shares))
        kinds += dice.choices(list(self.shares), list(self.shares.values()), k=count)
        with ThreadPoolExecutor(32) as pool:
            struck = []
            for i, kind in enumerate(kinds[:count]):
                time.sleep(max(began + seconds * (i + dice.random()) / count - time.monotonic(), 0))
                if self._fleet.complaints:
                    break
                struck.append((kind, pool.submit(self._strike, i + 1, kind, random.Random(dice.random()))))
        for kind, future in struck:
            future.result()
            self.done[kind] += 1

    def _strike(self, number, kind, dice):
        note(self._fleet.folder, f"fault {number}, {kind}, is due")
        getattr(self, kind)(dice)
        note(self._fleet.folder, f"fault {number}, {kind}, is over")

    def sigkill(self, dice):
        self._end(dice, signal.SIGKILL)

    def sigterm(self, dice):
        self._end(dice, signal.SIGTERM)

    def sigstop(self, dice):
        history = self._fleet.history
        with self._victims(dice) as (_, processes):
            send(processes, signal.SIGSTOP)
            frozen = []
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    frozen.append(identity(process))
                    history.write(Event.FROZEN, pid=frozen[-1])
            time.sleep(self._length(dice))
            send(processes, signal.SIGCONT)
            for pid in frozen:
                history.write(Event.THAWED, pid=pid)

    def cut(self, dice):
        with self._network(dice) as member, self._harm(Harm.OUTAGE, member.number):
            member.proxy.cut()
            time.sleep(self._length(dice))

    def delay(self, dice):
        with self._network(dice) as member, self._harm(Harm.OUTAGE, member.number):
            member.proxy.delay(dice.choice((0.05, 0.3, 1.5)))
            time.sleep(self._length(dice))

    def silence(self, dice):
        with self._network(dice) as member, self._harm(Harm.OUTAGE, member.number):
            member.proxy.silence()
            time.sleep(self._length(dice))

    def drop_reply(self, dice):
        with self._network(dice) as member:
            for _ in range(10):
                member.proxy.drop_reply(on=b"EVAL")
                time.sleep(0.1)

    def script_flush(self, dice):
        with self._server_for(dice) as server:
            ask(server, "SCRIPT", "FLUSH")

    def redis_full(self, dice):
        with self._server_for(dice) as server:
            self._limit_memory(dice, server, 1)

    def redis_squeezed(self, dice):
        """Full, but only until the history has made room."""
        with self._server_for(dice) as server:
            self._limit_memory(dice, server, ask(server, "INFO", "memory")["used_memory"])

    def clock_step(self, dice):
        step = dice.randrange(2, 30) * 60_000
        with self._redis:
            set_clock(self._fleet, step)
            time.sleep(self._length(dice))
            set_clock(self._fleet, 0)

    def redis_killed(self, dice):
        with self._redis, self._harm(Harm.OUTAGE):
            self._server.kill()
            time.sleep(self._length(dice))
            self._server.start()

    def redis_frozen(self, dice):
        with self._redis, self._harm(Harm.OUTAGE):
            process = psutil.Process(self._server.pid)
            process.suspend()
            time.sleep(self._length(dice))
            process.resume()

    @contextlib.contextmanager
    def _server_for(self, dice):
        with self._redis:
            yield self._server

    def _limit_memory(self, dice, server, limit):
        ask(server, "CONFIG", "SET", "maxmemory", limit)
        time.sleep(self._length(dice))
        ask(server, "CONFIG", "SET", "maxmemory", self._maxmemory)

    def _length(self, dice):
        """Some are short, and some outlast the lease."""
        return self._fleet.lease * (
            dice.uniform(0.8, 1.8) if dice.random() < 0.4 else dice.uniform(0.02, 0.4)
        )

    def _member(self, dice):
        members = [member for member in self._fleet.members if not member.is_done]
        return dice.choices(members, [_ROLES[member.role] for member in members])[0]

    def _end(self, dice, number):
        with self._victims(dice) as (member, processes):
            member.signaled |= processes[0].pid == member.process.pid
            send(processes, number)

    @contextlib.contextmanager
    def _victims(self, dice):
        """All of a member's processes, its main one alone, or one under that."""
        while True:
            member = self._member(dice)
            with member.signals:
                if family := member.family():
                    with self._harm(Harm.SIGNAL, member.number):
                        yield member, dice.choice((family, family[:1], family[-1:]))
                    return
            time.sleep(0.1)

    @contextlib.contextmanager
    def _network(self, dice):
        member = self._member(dice)
        with member.network:
            try:
                yield member
            finally:
                member.proxy.heal()
