"""For an orchestrator: `python -m lanework.workers.probe worker|scheduler ready|alive`.

It asks the Redis that the environment names about such a process on this host. A worker is ready while it can
run jobs, and alive unless it is stuck. A scheduler is both while its loop goes round.
"""

import socket
import sys

from lanework.app import App
from lanework.queues.registry import heartbeats
from lanework.queues.store import Store
from lanework.values.errors import ConfigError, Unavailable


def main(arguments: list[str]) -> int:
    match arguments:
        case [("worker" | "scheduler") as role, ("ready" | "alive") as question]:
            try:
                healths = _healths_here(App().store, role)
            except (Unavailable, ConfigError) as error:
                print(error)
                # The process waits for Redis by itself, and a restart would cut its jobs short.
                return 0 if question == "alive" else 1
            for health in sorted(healths):
                print(f"A {role} on this host is {health}.")
            if not healths:
                print(f"No {role} on this host has a lease.")
            passes = "working" in healths if question == "ready" else healths - {"stuck"}
            return 0 if passes else 1
    print(__doc__, file=sys.stderr)
    return 2


def _healths_here(store: Store, role: str) -> set[str]:
    if role == "worker":
        host = socket.gethostname()
        return {
            each.health
            for each in store.workers.all()
            if each.alive and each.hostname == host and not each.rescue
        }
    return {
        "working" for name in store.workers.schedulers() if _host_of(name) == _host_of(heartbeats.new_name())
    }


def _host_of(name: str) -> str:
    return name.rsplit("-", 2)[0]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
