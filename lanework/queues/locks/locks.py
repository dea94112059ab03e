"""Taking locks, and freeing those of dead processes."""

from lanework.queues.locks.renewer import Renewer
from lanework.queues.scripting import scripts
from lanework.queues.subject import Subject


class Locks(Subject):
    def renewer(self, name: str) -> Renewer:
        """The one through which this process takes, renews and releases the lock."""
        return Renewer.of(self._client)

    def sweep(self) -> bool:
        """Remove what dead processes left of their locks. Returns True if there is more to do at once."""
        return bool(scripts.run(self._client, "locks/sweep_locks"))

    def free_all_of(self, owner: str) -> None:
        """For processes that are known to be dead: those whose `renewer.name_owner` began with this."""
        cursor = b"0"
        while (cursor := scripts.run(self._client, "locks/free_locks", owner, cursor)) != b"0":
            pass
