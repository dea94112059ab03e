"""A worker's child process. Its main thread keeps watch over deadlines, the lease and memory."""

import gc
import os
import signal
import time
from types import FrameType

from lanework.workers import hooks
from lanework.workers.board import Board
from lanework.workers.dispatcher import Dispatcher
from lanework.workers.execution import Interruption, Site
from lanework.workers.logs import log
from lanework.workers.orders import Orders
from lanework.workers.processes import give_up_lease, handle_signals, kill_own_group
from lanework.workers.runners import start_thread

_WATCH_SECONDS = 0.05
_MOST_LOOKS_WITHOUT_A_ROUND = round(30 / _WATCH_SECONDS)


class Watch:
    def __init__(self, orders: Orders, board: Board, dispatcher: Dispatcher) -> None:
        self._orders, self._board, self._dispatcher = orders, board, dispatcher
        self._seen = (board.draining, board.queues_version)
        self._runs_at_last_weighing = self._rounds = self._looks_since_round = 0

    def look(self) -> None:
        board, dispatcher, now = self._board, self._dispatcher, time.monotonic()
        board.alive_at = now
        # The supervisor does this too, but it may be frozen or gone.
        if now > board.lease_until or os.getppid() != self._orders.parent:
            kill_own_group()
        self._looks_since_round = self._looks_since_round + 1 if dispatcher.rounds == self._rounds else 0
        self._rounds = dispatcher.rounds
        if self._looks_since_round > _MOST_LOOKS_WITHOUT_A_ROUND:  # It is stuck, and settles nothing.
            give_up_lease(board)
        dispatcher.loop.ping()
        interrupting = board.interrupting
        for cell, execution in dispatcher.held.copy().items():
            if interrupting or board.is_canceled(cell):
                execution.interrupt(Interruption.HANDBACK)
            elif execution.is_running and now > board.deadline[cell]:
                execution.interrupt(Interruption.TIMEOUT)
        self._weigh()
        if self._seen != (seen := (board.draining, board.queues_version)):
            self._seen = seen
            dispatcher.look()

    def _weigh(self) -> None:
        budget, dispatcher = self._orders.settings.max_memory, self._dispatcher
        worked = dispatcher.held or dispatcher.runs != self._runs_at_last_weighing
        if not budget or not worked or self._board.draining:
            return
        import psutil  # slow to import, and most workers have no budget

        # A process that starts out over its budget must still get some work done.
        started_one = dispatcher.runs or any(each.is_running for each in dispatcher.held.copy().values())
        self._runs_at_last_weighing = dispatcher.runs
        if started_one and (used := psutil.Process().memory_info().rss) > budget:
            log.warning(
                "Process %d uses %d MB, past its budget, and will be replaced.", os.getpid(), used >> 20
            )
            self._board.draining = True


def main() -> None:
    orders = Orders.receive()
    board = orders.open_board()

    def drain(number: int, frame: FrameType | None) -> None:
        board.draining = True

    # Heroku signals every process, maybe more than once. None of those means "stop now".
    handle_signals(drain, signal.SIGTERM, signal.SIGINT)

    app = orders.load_app()
    site = Site(app, board)
    dispatcher = Dispatcher(site, orders)
    site.context.run(hooks.start_process, app, dispatcher.loop.loop if orders.settings.use_loop else None)
    gc.freeze()  # What the imports made lives for good, and need not be looked at again.
    board.alive_at = time.monotonic()
    board.ready = True
    while not board.lease_until:
        if board.draining or os.getppid() != orders.parent:
            return
        board.alive_at = time.monotonic()
        time.sleep(_WATCH_SECONDS)

    watch, thread = Watch(orders, board, dispatcher), start_thread("dispatcher", dispatcher.run)
    while thread.is_alive():
        watch.look()
        thread.join(_WATCH_SECONDS)


if __name__ == "__main__":
    main()
