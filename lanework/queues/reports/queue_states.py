"""How each queue stands."""

from collections.abc import Sequence
from dataclasses import dataclass

from lanework.queues.operations import Operation, operation
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject

_SOON_SECONDS = 10


@dataclass(frozen=True)
class QueueState:
    """`deferred` includes `blocked`, `limited`, `gathering`, `of_paused_tasks` and `after`.

    Times are seconds.
    """

    name: str
    ready: int = 0
    subqueues: int = 0
    """Among how many the ready jobs are shared, by priority and tenant. 0 if none has either."""
    highest_priority: int = 0
    deferred: int = 0
    blocked: int = 0
    limited: int = 0
    gathering: int = 0
    """Jobs that wait for their chunk to fill."""
    of_paused_tasks: int = 0
    after: int = 0
    releasing: bool = False
    """Whether jobs whose parents have ended are still being let go."""
    scheduled: int = 0
    running: int = 0
    finished: int = 0
    dead: int = 0
    oldest_age: float = 0
    has_stale_ages: bool = False
    """Whether its longest-deferred jobs are behind waiting ones, and so are left out of `oldest_age`."""
    paused: bool = False
    closed: bool = False
    workers: int = 0
    """Regular workers that can run jobs, so neither those that are starting nor those that are stuck."""
    starting_workers: int = 0
    stuck_workers: int = 0
    rescue_workers: int = 0
    rescue_deaths: int = 0
    next_due: float | None = None
    last_worker: str | None = None
    """How the last worker left: "stopped", or "vanished", which includes getting stuck."""
    stock_worker: str | None = None

    @property
    def waiting(self) -> int:
        """What counts towards `max_waiting`."""
        return self.ready + self.deferred - self.blocked - self.after

    @property
    def has_work(self) -> bool:
        """Whether a worker has something to do now or within seconds. A lane counts through its head."""
        due_soon = self.next_due is not None and self.next_due < _SOON_SECONDS
        can_start = self.ready or self.limited or self.gathering or due_soon or self.releasing
        return bool(self.running or (can_start and not self.paused))

    @property
    def is_dead(self) -> bool:
        return self.has_work and not self.paused and not self.workers and self.last_worker == "vanished"


class Queues(Subject):
    def correct_ages(self, name: str) -> None:
        """For a queue that `has_stale_ages`."""
        scripts.run(self._client, "lanes/correct_ages", name)

    @operation
    def states(self, names: Sequence[str] = ()) -> Operation[list[QueueState]]:
        """The named queues, or all that Redis knows."""
        packed = yield self._script("reports/read_queues", *names)
        return [
            QueueState(**{text(key): text(v) if isinstance(v, bytes) else v for key, v in state.items()})  # type: ignore[arg-type]
            for state in scripts.unpack(packed)
        ]
