"""What Redis knows of queues whose workers have vanished, and which scheduler rescues them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lanework.queues.connection.client import Client
from lanework.queues.connection.keys import Key
from lanework.queues.registry.heartbeats import ProcessSize
from lanework.queues.scripting import scripts
from lanework.queues.scripting.replies import pairs
from lanework.queues.scripting.scripts import text
from lanework.queues.subject import Subject


@dataclass(frozen=True)
class RescueLease:
    """A scheduler's right to run the rescue worker of some queues. It ends unless it is renewed."""

    client: Client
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
        return bool(
            scripts.run(
                self.client, "registry/rescue", ",".join(queues), self.scheduler, lasts, action, deaths
            )
        )


class Rescues(Subject):
    def lease(self, scheduler: str, seconds: float) -> RescueLease:
        return RescueLease(self._client, scheduler, seconds)

    def abandoned_queues(self) -> set[str]:
        """Those whose last worker vanished or is stuck. Queues that have workers cost nothing here."""
        served = self._client.call("HGETALL", Key.served.under(self._client.prefix))
        return {text(queue) for queue, how in pairs(served) if how == b"vanished"}

    def lost_sizes(self, queues: Sequence[str]) -> list[ProcessSize | None]:
        """For each queue, the lowest settings of its vanished workers. Format 1 recorded none."""
        fields = [f"capacity:{queue}" for queue in queues]
        stored = self._client.call("HMGET", Key.settings.under(self._client.prefix), *fields)
        return list(map(ProcessSize.decode, stored))
