"""For an orchestrator: `python -m lanework.workers.probe worker|scheduler ready|alive`.

It asks the Redis that the environment names whether such a process on this host has a lease.
"""

import socket
import sys

from lanework.app import App
from lanework.queues import crew
from lanework.queues.link import Link
from lanework.queues.views.workers import schedulers, workers
from lanework.tasks.errors import ConfigError, Unavailable


def main(arguments: list[str]) -> int:
    match arguments:
        case [("worker" | "scheduler") as role, ("ready" | "alive") as question]:
            try:
                found = _runs_here(App().link, role)
            except (Unavailable, ConfigError) as error:
                print(error)
                # The process waits for Redis by itself, and a restart would cut its jobs short.
                return 0 if question == "alive" else 1
            print(f"{'A' if found else 'No'} {role} on this host has a lease.")
            return 0 if found else 1
    print(__doc__, file=sys.stderr)
    return 2


def _runs_here(link: Link, role: str) -> bool:
    if role == "worker":
        return any(worker.alive and worker.hostname == socket.gethostname() for worker in workers(link))
    return _host_of(crew.new_name()) in map(_host_of, schedulers(link))


def _host_of(name: str) -> str:
    return name.rsplit("-", 2)[0]


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
