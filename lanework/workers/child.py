"""A worker's child process. One thread keeps watch over its runs, its lease and its memory."""

import gc
import os
import signal
import time

from lanework.queues import lock_keeper
from lanework.workers import hooks
from lanework.workers.board import RUNNING, Board
from lanework.workers.dispatcher import Dispatcher
from lanework.workers.logs import log
from lanework.workers.loops import MainLoop, ThreadLoop
from lanework.workers.orders import Orders
from lanework.workers.processes import give_up_lease, handle_signals, kill_own_group, start_thread
from lanework.workers.run_host import Site
from lanework.workers.run_watch import WATCH_SECONDS, track_spawned_work
from lanework.workers.runners import MainThread

_MOST_LOOKS_WITHOUT_A_ROUND = round(30 / WATCH_SECONDS)


class Watch:
    def __init__(self, orders: Orders, board: Board, dispatcher: Dispatcher) -> None:
        self._orders, self._board, self._dispatcher = orders, board, dispatcher
        self._seen = self._instructions()
        self._runs_at_last_weighing = self._rounds = self._looks_since_round = 0

    def run(self) -> None:
        """Returns once the process has drained."""
        thread = start_thread("dispatcher", self._dispatcher.run)
        while thread.is_alive():
            self._look()
            thread.join(WATCH_SECONDS)

    def _instructions(self) -> tuple[float, ...]:
        board = self._board
        return board.draining, board.paused, board.queues.version, board.avoided_tasks.version

    def _look(self) -> None:
        board, dispatcher = self._board, self._dispatcher
        # The supervisor does this too, but it may be frozen or gone.
        if time.monotonic() > board.lease_until or os.getppid() != self._orders.parent:
            kill_own_group()
        self._looks_since_round = self._looks_since_round + 1 if dispatcher.rounds == self._rounds else 0
        self._rounds = dispatcher.rounds
        if self._looks_since_round > _MOST_LOOKS_WITHOUT_A_ROUND:  # It is stuck, and settles nothing.
            give_up_lease(board)
        dispatcher.watch.look()
        dispatcher.isolator.look()
        self._weigh()
        if self._seen != (seen := self._instructions()):
            self._seen = seen
            dispatcher.look()

    def _weigh(self) -> None:
        budget, dispatcher = self._orders.settings.max_memory, self._dispatcher
        worked = dispatcher.held or dispatcher.runs != self._runs_at_last_weighing
        if not budget or not worked or self._board.draining:
            return
        import psutil  # slow to import, and most workers have no budget

        # A process that starts out over its budget must still get some work done.
        started_one = dispatcher.runs or self._board.has_any(*RUNNING)
        self._runs_at_last_weighing = dispatcher.runs
        if started_one and (used := psutil.Process().memory_info().rss) > budget:
            log.warning(
                "Process %d uses %d MB, past its budget, and will be replaced.", os.getpid(), used >> 20
            )
            self._board.draining = True


def main() -> None:
    orders = Orders.receive()
    board = orders.open_board()

    def drain(*_: object) -> None:
        board.draining = board.signaled = True

    # Heroku signals every process, maybe more than once. None of those means "stop now".
    handle_signals(drain, signal.SIGTERM, signal.SIGINT)

    lock_keeper.name_owner(orders.lock_owner(os.getpid()))
    tracker = track_spawned_work()
    loop = ThreadLoop() if orders.settings.use_loop else MainLoop()
    site = Site(orders.load_app(), board, loop.run)
    dispatcher = Dispatcher(site, orders, loop, tracker)
    site.context.run(hooks.start_process, site.app, loop.run)
    gc.freeze()  # What the imports made lives for good, and need not be looked at again.
    board.alive_at = time.monotonic()
    board.ready = True
    while not board.lease_until:
        if board.draining or os.getppid() != orders.parent:
            return
        board.alive_at = time.monotonic()
        time.sleep(WATCH_SECONDS)

    watch = Watch(orders, board, dispatcher)
    if isinstance(dispatcher.threads, MainThread):
        dispatcher.threads.serve_during(watch.run)
    else:
        watch.run()


if __name__ == "__main__":
    main()
