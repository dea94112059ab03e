"""A worker's child process. One thread keeps watch over its runs, its lease and its memory."""

import gc
import os
import signal
import time

from lanework.queues.locks import renewer
from lanework.workers.child import hooks
from lanework.workers.child.dispatch.dispatcher import Dispatcher
from lanework.workers.child.loops import MainLoop, ThreadLoop
from lanework.workers.child.run_state import ProcessContext
from lanework.workers.child.run_watch import WATCH_SECONDS, track_spawned_work
from lanework.workers.child.runners import MainThread
from lanework.workers.child_config import ChildConfig
from lanework.workers.logs import log
from lanework.workers.processes import (
    die_with_parent,
    give_up_lease,
    handle_signals,
    kill_own_group,
    start_thread,
)
from lanework.workers.shared_state import RUNNING, SharedState

_MOST_LOOKS_WITHOUT_A_ROUND = round(30 / WATCH_SECONDS)


class Watch:
    def __init__(self, config: ChildConfig, shared: SharedState, dispatcher: Dispatcher) -> None:
        self._config, self._shared, self._dispatcher = config, shared, dispatcher
        self._seen = self._instructions()
        self._runs_at_last_check = self._rounds = self._looks_since_round = 0

    def run(self) -> None:
        """Returns once the process has drained."""
        thread = start_thread("dispatcher", self._dispatcher.run)
        while thread.is_alive():
            self._look()
            thread.join(WATCH_SECONDS)

    def _instructions(self) -> tuple[float, ...]:
        shared = self._shared
        return shared.draining, shared.paused, shared.queues.version, shared.avoided_tasks.version

    def _look(self) -> None:
        shared, dispatcher = self._shared, self._dispatcher
        # The supervisor does this too, but it may be frozen or gone.
        if time.monotonic() > shared.lease_until or os.getppid() != self._config.parent:
            kill_own_group()
        self._looks_since_round = self._looks_since_round + 1 if dispatcher.rounds == self._rounds else 0
        self._rounds = dispatcher.rounds
        if self._looks_since_round > _MOST_LOOKS_WITHOUT_A_ROUND:  # It is stuck, and acknowledges nothing.
            give_up_lease(shared)
        dispatcher.watch.look()
        dispatcher.isolator.look()
        self._check_memory()
        if self._seen != (seen := self._instructions()):
            self._seen = seen
            dispatcher.poll_now()

    def _check_memory(self) -> None:
        budget, dispatcher = self._config.settings.max_memory, self._dispatcher
        worked = dispatcher.claimed.by_slot or dispatcher.run_times.total_runs != self._runs_at_last_check
        if not budget or not worked or self._shared.draining:
            return
        import psutil  # slow to import, and most workers have no budget

        # A process that starts out over its budget must still get some work done.
        started_one = dispatcher.run_times.total_runs or self._shared.has_any(*RUNNING)
        self._runs_at_last_check = dispatcher.run_times.total_runs
        if started_one and (used := psutil.Process().memory_info().rss) > budget:
            log.warning(
                "Process %d uses %d MB, past its budget, and will be replaced.", os.getpid(), used >> 20
            )
            self._shared.draining = True


def main() -> None:
    config = ChildConfig.receive()
    shared = config.open_shared_state()

    def drain(*_: object) -> None:
        shared.draining = shared.signaled = True

    # Heroku signals every process, maybe more than once. None of those means "stop now".
    handle_signals(drain, signal.SIGTERM, signal.SIGINT)

    die_with_parent(config.parent, until=lambda: bool(shared.ready))  # An import or a hook may hang.
    renewer.name_owner(config.lock_owner(os.getpid()))
    tracker = track_spawned_work()
    loop = ThreadLoop() if config.settings.use_loop else MainLoop()
    context = ProcessContext(config.load_app(), shared, loop.run)
    dispatcher = Dispatcher(context, config, loop, tracker)
    context.variables.run(hooks.start_process, context.app, loop.run)
    gc.freeze()  # What the imports made lives for good, and need not be looked at again.
    shared.alive_at = time.monotonic()
    shared.ready = True
    _serve(config, shared, dispatcher)
    context.variables.copy().run(hooks.stop_process, context)


def _serve(config: ChildConfig, shared: SharedState, dispatcher: Dispatcher) -> None:
    while not shared.lease_until:
        if shared.draining or os.getppid() != config.parent:
            return
        shared.alive_at = time.monotonic()
        time.sleep(WATCH_SECONDS)

    watch = Watch(config, shared, dispatcher)
    if isinstance(dispatcher.threads, MainThread):
        dispatcher.threads.serve_during(watch.run)
    else:
        watch.run()


if __name__ == "__main__":
    main()
