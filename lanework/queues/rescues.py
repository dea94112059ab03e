"""What Redis knows of queues whose workers have vanished, and which scheduler rescues them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lanework.queues import scripts
from lanework.queues.crew import Capacity
from lanework.queues.keys import Key
from lanework.queues.link import Link
from lanework.queues.scripts import text
from lanework.queues.views.replies import pairs


def abandoned_queues(link: Link) -> set[str]:
    """Those whose last worker vanished or is stuck. A queue that has a worker adds nothing to the cost."""
    served = link.call("HGETALL", Key.served.under(link.prefix))
    return {text(queue) for queue, how in pairs(served) if how == b"vanished"}


def lost_capacities(link: Link, queues: Sequence[str]) -> list[Capacity | None]:
    """For each queue, the lowest settings of its vanished workers. Format 1 recorded none."""
    fields = [f"capacity:{queue}" for queue in queues]
    return list(map(Capacity.decode, link.call("HMGET", Key.settings.under(link.prefix), *fields)))


@dataclass(frozen=True)
class RescueTurn:
    """A scheduler's right to run the rescue worker of some queues. It ends unless it is renewed."""

    link: Link
    scheduler: str
    seconds: float

    def hold(self, queues: Sequence[str]) -> bool:
        """Takes or renews it, unless another scheduler has it for any of these queues."""
        return self._run(queues, "hold")

    def record_deaths(self, totals: Mapping[str, int]) -> None:
        self._run(list(totals), "died", ",".join(map(str, totals.values())))

    def finish(self, queues: Sequence[str]) -> None:
        """Also starts the count of deaths again."""
        self._run(queues, "done")

    def _run(self, queues: Sequence[str], action: str, deaths: str = "") -> bool:
        lasts = round(self.seconds * 1000)
        return bool(scripts.run(self.link, "rescue", ",".join(queues), self.scheduler, lasts, action, deaths))
