"""The process of one isolated job. The job has the main thread, so a signal can interrupt even a sleep."""

import os
import signal
import sys
import time

from lanework.queues.claims import Claim
from lanework.workers import hooks
from lanework.workers.board import DONE
from lanework.workers.execution import Execution, Interruption, Site
from lanework.workers.isolation import read_message, write_message
from lanework.workers.orders import Orders
from lanework.workers.processes import handle_signals, kill_own_group
from lanework.workers.runners import start_thread


def main() -> None:
    handle_signals(lambda *_: None, signal.SIGTERM, signal.SIGINT)  # The worker decides when this job stops.
    orders = Orders.receive()
    board = orders.open_board()
    board.ready = True

    def die_with_parent() -> None:
        while os.getppid() == orders.parent:
            time.sleep(0.2)
        kill_own_group()

    start_thread("orphan-watch", die_with_parent)
    app = orders.load_app()
    hooks.start_process(app)
    with open(int(sys.argv[1]), "r+b") as file:
        claim = read_message(file)
        assert isinstance(claim, Claim)
        execution = Execution(Site(app, board), claim, 0)
        signal.signal(
            signal.SIGUSR1,
            lambda *_: execution.interrupt(
                Interruption.HANDBACK if board.interrupting else Interruption.TIMEOUT
            ),
        )
        write_message(file, execution.run())
        board.state[0] = DONE


if __name__ == "__main__":
    main()
