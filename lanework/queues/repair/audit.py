"""Is every accepted job accounted for? Sets the counts against the lists, and the lists against the jobs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject

Advance = Callable[[int], None]
"""Is told how many more jobs have been read."""

_LISTS = ("ready", "deferred", "scheduled", "running", "dead")
_EVENTS = ("accepted", "finished", "canceled", "written_off", "dropped")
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
    def missing(self) -> int:
        ended = self.finished + self.canceled + self.written_off
        return max(self.accepted - ended - self.waiting - self.running - self.dead, 0)


@dataclass(frozen=True)
class UnlistedJob:
    id: str
    queue: str
    phase: str
    problem: str
    """What is wrong, as the sweep would log it. The other fields are empty if it concerns no one job."""


@dataclass(frozen=True)
class Unlisted:
    """What the sweep would repair, such as a job that is in no list from which it could run."""

    total: int
    first: list[UnlistedJob]


class Audit(Subject):
    def accounts(self, advance: Advance = lambda _: None) -> list[Account]:
        """The counts and the lists' lengths are read in one script, so moving jobs cannot upset them.

        A list may also hold strays: ids of deleted or canceled jobs, and stock RQ's jobs before adoption. Each
        would hide one missing job. Finding them takes many calls, so only those that are seen both before and
        after that script are taken off. They were there at its moment, so load cannot cause a false alarm.
        """
        before = {
            (queue, kind): set(self._strays(queue, kind, size, advance))
            for queue, figures in self._balance().items()
            for kind in _LISTS
            if (size := figures[kind])
        }
        balance = self._balance()
        for (queue, kind), strays in before.items():
            if strays and (figures := balance.get(queue)):
                figures[kind] -= len(strays.intersection(self._strays(queue, kind, figures[kind], advance)))
        return [
            Account(
                queue,
                **{event: figures[event] for event in _EVENTS},
                waiting=figures["ready"] + figures["deferred"] + figures["scheduled"],
                running=figures["running"],
                dead=figures["dead"],
            )
            for queue, figures in sorted(balance.items())
        ]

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
        settled = [replace(account, written_off=account.written_off + account.missing) for account in audited]
        totals = [each for a in settled if a.written_off for each in (a.queue, a.written_off)]
        scripts.run(self._client, "repair/write_off", *totals)
        return settled

    def _problems(self, advance: Advance) -> Iterator[UnlistedJob]:
        for part in ("jobs", "lanes", "claims"):
            cursor = None
            while cursor != b"0":
                cursor, seen, rows = scripts.run(self._client, "repair/audit_jobs", part, cursor or 0)
                yield from (UnlistedJob(*map(text, row)) for row in rows)
                advance(seen)

    def _balance(self) -> dict[str, Counter[str]]:
        counts, lengths = scripts.run(self._client, "repair/audit_counts")
        balance = {text(queue): Counter(dict(zip(_LISTS, sizes, strict=True))) for queue, *sizes in lengths}
        for field, amount in zip(counts[::2], counts[1::2], strict=True):
            event, _, rest = text(field).partition("\n")
            if event in _EVENTS and (queue := rest.partition("\n")[0]) in balance:
                balance[queue][event] += number(amount)
        return balance

    def _strays(self, queue: str, kind: str, size: int, advance: Advance) -> Iterator[bytes]:
        """Gives up on a list that grows faster than it is read."""
        cursor, allowance = None, 2 * size + 10_000
        while cursor != b"0" and allowance > 0:
            cursor, seen, strays = scripts.run(self._client, "repair/audit_list", queue, kind, cursor or 0)
            yield from strays
            allowance -= seen
            advance(seen)
