"""Checks that every accepted job is accounted for, and finds what the sweep would repair."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

Advance = Callable[[int], None]
"""Is told how many more jobs have been read."""

_LISTS = ("ready", "deferred", "scheduled", "running", "dead")
_EVENTS = ("accepted", "finished", "canceled", "written_off", "dropped")
_PARTS = ("jobs", "lanes", "claims", "queues", "causes", "batches")
_SCRIPTS_FAILED = "scripts_failed\n\n"  # The guard in scripting/scripts.py adds to this count.
_MOST_CHEAP_COUNTS, _MOST_CHEAP_QUEUES = 5000, 500
_NAMED = 100


@dataclass(frozen=True)
class Account:
    """One queue at one moment."""

    queue: str
    accepted: int
    finished: int
    canceled: int
    written_off: int
    dropped: int
    """Ids that a worker found with no job behind them. Those that had been accepted are among the missing."""
    waiting: int
    running: int
    dead: int

    @property
    def balance(self) -> int:
        """Each missing job adds one. Each listed id that is no accepted job takes one away."""
        ended = self.finished + self.canceled + self.written_off
        return self.accepted - ended - self.waiting - self.running - self.dead

    @property
    def missing(self) -> int:
        return max(self.balance, 0)


@dataclass(frozen=True)
class UnlistedJob:
    id: str
    queue: str
    phase: str
    problem: str
    """What is wrong, as the sweep would log it. The other fields are empty where they are not known."""


@dataclass(frozen=True)
class Unlisted:
    """What the sweep would repair, such as a job that is in no list from which it could run."""

    total: int
    first: list[UnlistedJob]


@dataclass(frozen=True)
class Summary:
    signs_of_damage: Counter[str]
    """Totals that grow when something has gone wrong: each queue's balance, and the scripts that have failed.

    An import raises a balance too.
    """
    idle_figures: dict[str, Counter[str]] | None
    """Each queue's counts, if no job is ready, deferred, running or due."""


class Audit(Subject):
    def accounts(self, advance: Advance = lambda _: None) -> list[Account]:
        """The counts and the lists' lengths are read in one script, so moving jobs cannot upset them.

        A list may also hold ids that must not be counted: those of deleted or canceled jobs, and of RQ jobs
        that await import. Each would hide one missing job. Finding them takes many calls, so only those that
        are seen both before and after that script are subtracted. Load therefore causes no false alarm.
        """
        before = {
            (queue, kind): set(self._uncounted(queue, kind, size, advance))
            for queue, figures in self._figures().items()
            for kind in _LISTS
            if (size := figures[kind])
        }
        after = self._figures()
        for (queue, kind), ids in before.items():
            if ids and (figures := after.get(queue)):
                figures[kind] -= len(ids.intersection(self._uncounted(queue, kind, figures[kind], advance)))
        return [_account(queue, figures) for queue, figures in sorted(after.items())]

    def summary(self) -> Summary | None:
        """None if one cheap call cannot read it."""
        reply = scripts.run(self._client, "repair/audit_counts", _MOST_CHEAP_COUNTS, _MOST_CHEAP_QUEUES)
        if reply is None:
            return None
        figures = _by_queue(*reply)
        signs = Counter({queue: _account(queue, each).balance for queue, each in figures.items()})
        signs[_SCRIPTS_FAILED] = number(_by_name(reply[0]).get(_SCRIPTS_FAILED))
        is_busy = any(
            each[kind] for each in figures.values() for kind in ("ready", "deferred", "running", "due")
        )
        return Summary(signs, None if is_busy else figures)

    def unlisted_jobs(self, advance: Advance = lambda _: None) -> Unlisted:
        total = 0
        first: dict[str, UnlistedJob] = {}
        for job in self._problems(advance):
            subject = job.id or job.problem
            total += subject not in first
            if len(first) < _NAMED:
                first.setdefault(subject, job)
        return Unlisted(total, list(first.values()))

    def write_off(self, audited: Sequence[Account]) -> list[Account]:
        """Accept these accounts' losses, so that the next audit shows only new ones."""
        updated = [replace(account, written_off=account.written_off + account.missing) for account in audited]
        totals = [each for a in updated if a.written_off for each in (a.queue, a.written_off)]
        scripts.run(self._client, "repair/write_off", *totals)
        return updated

    def _problems(self, advance: Advance) -> Iterator[UnlistedJob]:
        for part in _PARTS:
            cursor = None
            while cursor != b"0":
                cursor, seen, rows = scripts.run(self._client, "repair/audit_page", part, cursor or 0)
                yield from (UnlistedJob(*map(text, row)) for row in rows)
                advance(seen)

    def _figures(self) -> dict[str, Counter[str]]:
        return _by_queue(*scripts.run(self._client, "repair/audit_counts"))

    def _uncounted(self, queue: str, kind: str, size: int, advance: Advance) -> Iterator[bytes]:
        """Gives up on a list that grows faster than it is read."""
        cursor, allowance = None, 2 * size + 10_000
        while cursor != b"0" and allowance > 0:
            cursor, seen, ids = scripts.run(self._client, "repair/audit_list", queue, kind, cursor or 0)
            yield from ids
            allowance -= seen
            advance(seen)


def _by_name(flat: list[Any]) -> dict[str, Any]:
    return dict(zip(map(text, flat[::2]), flat[1::2], strict=True))


def _by_queue(counts: list[bytes], lengths: list[Any]) -> dict[str, Counter[str]]:
    """Each queue's total of each event, and the length of each of its lists."""
    figures = {text(queue): Counter(_by_name(sizes)) for queue, sizes in lengths}
    for field, amount in _by_name(counts).items():
        event, _, rest = field.partition("\n")
        if event in _EVENTS and (queue := rest.partition("\n")[0]) in figures:
            figures[queue][event] += number(amount)
    return figures


def _account(queue: str, figures: Counter[str]) -> Account:
    return Account(
        queue,
        **{event: figures[event] for event in _EVENTS},
        waiting=figures["ready"] + figures["deferred"] + figures["scheduled"],
        running=figures["running"],
        dead=figures["dead"],
    )
