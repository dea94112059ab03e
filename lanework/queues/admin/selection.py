"""Choosing many jobs for an operator's action, and applying it to them in order. All bulk actions use it."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count, groupby, islice
from typing import Any, NamedTuple, Self, TypeVar

from lanework.queues.admin.admin import Action, Admin, Change
from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.jobs.listings import Listings
from lanework.queues.jobs.reading import Jobs
from lanework.queues.jobs.records import JobInfo, Phase, Status, timestamp
from lanework.queues.operations import Operation, complete
from lanework.queues.reports.queue_states import Queues
from lanework.queues.schedules.schedules import StoredSchedules
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import number, text
from lanework.queues.subject import Subject, run_script
from lanework.values.encoding import codec
from lanework.values.errors import CorruptData, TooLarge

T = TypeVar("T")

_PORTION = 200
_PAYLOADS_AT_ONCE = 20
_EPOCH = datetime.fromtimestamp(0, UTC)
_WAITING = (Status.QUEUED, Status.DEFERRED, Status.SCHEDULED)
# No job of its lane is ahead of one in these phases.
_HEADS = (Phase.READY, Phase.RUNNING, Phase.PARKED, Phase.BACKOFF, Phase.WAITING, Phase.DEAD)
_UNJOINED, _FOLLOWER, _HEAD = range(3)
_REGISTRIES = {Action.WAKE: Status.SCHEDULED, Action.RETRY: Status.FAILED, Action.DISCARD: Status.FAILED}


class CauseName(NamedTuple):
    queue: str
    task: str
    error: str


@dataclass(frozen=True)
class Criteria:
    """A job must match one value of each that is given. An error matches with or without its module."""

    queues: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    since: timedelta | datetime | None = None
    """When a dead letter died, a job that is backing off last ran, or any other job was enqueued."""
    until: datetime | None = None
    """The same, by Redis's clock. It is at the latest when the search begins."""
    cause: CauseName | None = None
    """Only the dead letters of exactly this cause."""
    registry: Status | None = None
    """Only the jobs that this registry of RQ's lists."""
    spare_running: bool = False


class _Job(NamedTuple):
    """Times are microseconds."""

    id: str
    phase: str = ""
    lane: str = ""
    queue: str = ""
    task: str = ""
    error: str = ""
    created: int = 0
    moment: int = 0
    """What `since` and `until` are set against."""
    stage: int = 0
    place: int = 0
    tie: int = 0
    """The action takes jobs in the order of these three."""
    is_done: bool = False


class Selection(Subject):
    """The jobs are all chosen before any is changed, so one that fails again is not met a second time.

    Their ids wait in a temporary database on disk, which sorts any number of them in little memory.
    """

    def __init__(self, client: Client, selections: "Selections", action: Action) -> None:
        super().__init__(client)
        self._parts, self._action = selections, action
        import sqlite3  # Every process imports this module, and few need it.

        self._db = sqlite3.connect("")
        self._db.execute(f"CREATE TABLE jobs ({', '.join(_Job._fields)}, PRIMARY KEY (id)) WITHOUT ROWID")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM jobs").fetchone()[0])

    def __iter__(self) -> Iterator[str]:
        """The ids, in the order in which the action takes them."""
        query = "SELECT id FROM jobs WHERE NOT is_done ORDER BY stage, place, tie, id"
        return (row[0] for row in self._db.execute(query))

    def latest(self, how_many: int) -> list[str]:
        query = "SELECT id FROM jobs ORDER BY moment DESC, id DESC LIMIT ?"
        return [row[0] for row in self._db.execute(query, (how_many,))]

    def count_by_cause(self) -> dict[tuple[str, str, str], int]:
        """By queue, task and error."""
        rows = self._db.execute("SELECT queue, task, error, count(*) FROM jobs GROUP BY 1, 2, 3")
        return {(queue, task, error): jobs for queue, task, error, jobs in rows}

    def find(self, criteria: Criteria, advance: Callable[[int], None] = lambda _: None) -> None:
        """Choose the jobs that match. `advance` is told how many more have been looked at."""
        wanted = scripts.pack([self._states(criteria), criteria.queues, criteria.tasks, criteria.errors])
        began, since = _microseconds(self._select(wanted, "IDS")[2]), criteria.since
        if isinstance(since, timedelta):
            earliest = began - since // timedelta(microseconds=1)
        else:
            earliest = _microseconds(since)
        latest = min(_microseconds(criteria.until), began) if criteria.until else began
        for _, seen, stamp, rows in self._pages(criteria, wanted):
            now = _microseconds(stamp)
            # A time that is yet to come is from a clock that was wrong, and does not make a job new.
            jobs = [
                job
                for job in map(self._job, rows)
                if job.moment >= earliest and not latest < job.moment <= now
            ]
            self._keep(self._of_tasks(jobs, criteria.tasks))
            advance(seen)
        complete(self.put_lanes_in_order())

    def take(self, ids: Iterable[str]) -> None:
        """Choose these jobs, whether or not they exist and the action applies to them."""
        complete(self.add(ids))
        complete(self.put_lanes_in_order())

    def add(self, ids: Iterable[str]) -> Operation[None]:
        """As `take`, for ids that come in parts. Call `put_lanes_in_order` after the last."""
        for portion in _portions(ids):
            self._keep(map(self._job, (yield from self._rows_of(portion))))
            self._keep(map(_Job, portion))

    def put_lanes_in_order(self) -> Operation[None]:
        if self._action is Action.CANCEL and len(self) > 1:
            yield from self._order_followers()
        elif self._action is Action.RETRY:
            self._order_dead_letters()

    def portions(self) -> Iterator[list[str]]:
        return _portions(self)

    def apply(self) -> Iterator[dict[str, Change | Status]]:
        """Yields, for a portion of ids at a time, the replies that `admin.change_jobs` describes."""
        if self._action is Action.RETRY:
            yield from self._retry_behind_earlier_ones()
        for portion in self.portions():
            yield dict(zip(portion, self._parts.admin.change_jobs(self._action, portion), strict=True))

    def _rows_of(self, ids: Sequence[str]) -> Operation[list[Any]]:
        return self._rows_from(self._client, ids)

    def _rows_from(self, client: Client, ids: Sequence[str]) -> Operation[list[Any]]:
        *_, rows = yield run_script(client, "admin/select", scripts.pack([()] * 4), "IDS", *ids)
        return list(rows)

    def _states(self, criteria: Criteria) -> Sequence[Status | Phase]:
        if self._action is Action.WAKE:
            return [Phase.BACKOFF]
        if self._action in (Action.RETRY, Action.DISCARD):
            return [Phase.DEAD]
        if criteria.registry:
            return [criteria.registry]
        if self._action is Action.FORGET:
            return [Status.FINISHED, Status.CANCELED]
        return _WAITING if criteria.spare_running else [*_WAITING, Phase.RUNNING]

    def _pages(self, criteria: Criteria, wanted: bytes) -> Iterator[Any]:
        client = self._client
        registry = criteria.registry or _REGISTRIES.get(self._action)
        if criteria.cause:
            yield from self._scan(wanted, "ZSCAN", Key.dead.under(client.prefix, "\n".join(criteria.cause)))
        elif registry:
            for queue in set(criteria.queues) or self._all_queues():
                yield from self._scan(wanted, "ZSCAN", self._parts.listings.key_of(queue, registry))
        else:
            # rq-scheduler's entries come first, since they move from there to the queues.
            for portion in _portions(job.id for job in self._parts.schedules.one_off_jobs()):
                yield self._select(wanted, "IDS", *portion)
            # A waiting job may move between lists while they are read, so those are found by their records.
            yield from self._scan(wanted, "SCAN")

    def _scan(self, wanted: bytes, command: str, *key: str) -> Iterator[Any]:
        cursor = None
        while cursor != b"0":
            page = self._select(wanted, command, cursor or b"0", *key)
            cursor = page[0]
            yield page

    def _select(self, wanted: bytes, *source: str | bytes) -> Any:
        return scripts.run(self._client, "admin/select", wanted, *source)

    def _all_queues(self) -> set[str]:
        """With those that an RQ tool has removed from its list of queues."""
        causes = self._client.call("SMEMBERS", Key.causes.under(self._client.prefix))
        listed = {state.name for state in self._parts.queues.states()}
        return listed | {text(cause).partition("\n")[0] for cause in causes}

    def _job(self, row: Sequence[Any]) -> _Job:
        job_id, phase, lane, queue, task, error = map(text, row[:6])
        created, started, ended, died = map(_microseconds, (*row[6:9], row[10]))
        job = _Job(job_id, phase, lane, queue, task, error, created, created, place=created)
        if self._action is Action.CANCEL:
            # From the back: jobs that have yet to join their lanes, then followers, and heads last.
            if phase in _HEADS:
                return job._replace(stage=_HEAD, place=-created)
            return job._replace(stage=_UNJOINED, place=-(number(row[9]) * 1000 or created), tie=-created)
        if self._action is Action.WAKE:
            return job._replace(moment=started)
        return job._replace(moment=ended, tie=died) if phase == Phase.DEAD else job

    def _of_tasks(self, jobs: list[_Job], tasks: Sequence[str]) -> Iterator[_Job]:
        """A job from RQ's clients names its task only in its payload, until a worker imports it."""
        yield from (job for job in jobs if job.task or not tasks)
        for portion in _portions((job for job in jobs if tasks and not job.task), _PAYLOADS_AT_ONCE):
            payloads = self._parts.jobs.payloads([job.id for job in portion])
            yield from (job for job, data in zip(portion, payloads, strict=True) if _task_in(data) in tasks)

    def _keep(self, jobs: Iterable[_Job]) -> None:
        marks = ", ".join("?" * len(_Job._fields))
        self._db.executemany(f"INSERT OR IGNORE INTO jobs VALUES ({marks})", jobs)

    def _order_followers(self) -> Operation[None]:
        """As their lanes have them, since the time of an enqueue does not say when the job joined."""
        lanes = self._copy(f"SELECT DISTINCT lane FROM jobs WHERE lane != '' AND stage = {_UNJOINED}")
        update = f"UPDATE jobs SET stage = {_FOLLOWER}, place = ?2 WHERE id = ?1 AND stage = {_UNJOINED}"
        places = count()
        for portion in _portions(lane for (lane,) in lanes):
            yield from self._parts.listings.walk_lanes_backwards(
                portion, lambda ids: self._db.executemany(update, zip(ids, places, strict=False))
            )

    def _order_dead_letters(self) -> None:
        """A lane's jobs ran one at a time, so they died in its order, whenever they were enqueued."""
        jobs = self._copy(
            "SELECT lane, id, created FROM jobs WHERE lane != '' ORDER BY lane, tie, created, id"
        )
        for _, of_lane in groupby(jobs, lambda job: job[0]):
            place = 0
            for _, job_id, created in of_lane:
                place = max(place + 1, created)
                self._db.execute("UPDATE jobs SET place = ? WHERE id = ?", (place, job_id))

    def _retry_behind_earlier_ones(self) -> Iterator[dict[str, Change | Status]]:
        """A dead letter that holds its lane would run before those that the lane had gone on without."""
        self._db.execute("CREATE INDEX IF NOT EXISTS by_lane ON jobs (lane, phase, place)")
        dead = f"FROM jobs WHERE phase = '{Phase.DEAD}' AND lane"
        lanes = self._copy(f"SELECT lane {dead} != '' GROUP BY lane HAVING count(*) > 1")
        up_to_head = f"place <= (SELECT place {dead} = ?1 AND id = ?2)"
        query = f"SELECT id {dead} = ?1 AND {up_to_head} ORDER BY place DESC LIMIT ?3"
        for portion in _portions(lane for (lane,) in lanes):
            for lane, first in zip(portion, self._parts.listings.lane_heads(portion), strict=True):
                head = first
                while len(ids := [i for (i,) in self._db.execute(query, (lane, head, _PORTION))]) > 1:
                    head, retried = self._parts.admin.retry_behind(ids)
                    # Those that it passed over are no longer dead, and get their replies with the rest.
                    self._db.executemany(
                        "UPDATE jobs SET phase = '', is_done = ? WHERE id = ?",
                        ((job_id in retried, job_id) for job_id in ids if job_id != head),
                    )
                    yield dict.fromkeys(retried, Change.DONE)

    def _copy(self, query: str) -> Iterator[Any]:
        """The rows of a query, which stay as they are while the jobs' table is changed."""
        self._db.execute("DROP TABLE IF EXISTS copy")
        self._db.execute(f"CREATE TABLE copy AS {query}")
        return self._db.execute("SELECT * FROM copy ORDER BY rowid")


class Selections(Subject):
    def __init__(
        self,
        client: Client,
        admin: Admin,
        jobs: Jobs,
        listings: Listings,
        queues: Queues,
        schedules: StoredSchedules,
    ) -> None:
        super().__init__(client)
        self.admin, self.jobs, self.listings = admin, jobs, listings
        self.queues, self.schedules = queues, schedules

    def new(self, action: Action) -> Selection:
        return Selection(self._client, self, action)

    def change_all(self, action: Action, criteria: Criteria) -> Counter[Change | Status]:
        """Counts the jobs that matched, by what came of the action."""
        with self.new(action) as selection:
            selection.find(criteria)
            return Counter(reply for replies in selection.apply() for reply in replies.values())


def foresee(action: Action, job: JobInfo | None) -> Change | Status:
    """What would come of the action, for a dry run."""
    if job is None:
        return Change.MISSING
    if action is Action.CANCEL:
        return job.status if job.status in (Status.FINISHED, Status.CANCELED) else Change.DONE
    if job.phase is not (Phase.BACKOFF if action is Action.WAKE else Phase.DEAD):
        return job.status
    return Change.HANDLED if action is Action.RETRY and job.handled_by else Change.DONE


def _task_in(payload: bytes | None) -> str | None:
    with contextlib.suppress(CorruptData, TooLarge):
        return codec.decode_call(payload or b"").name
    return None


def _microseconds(moment: datetime | bytes | int | None) -> int:
    """0 for a time that is missing or spoiled."""
    if isinstance(moment, int):
        return max(min(moment, 10**18), 0)
    moment = timestamp(moment) if isinstance(moment, bytes) else moment
    return max((moment.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1), 0) if moment else 0


def _portions(items: Iterable[T], size: int = _PORTION) -> Iterator[list[T]]:
    rest = iter(items)
    while portion := list(islice(rest, size)):
        yield portion
