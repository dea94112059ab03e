"""An isolated process. A job that is alone there has the main thread, so a signal interrupts a sleep."""

import os
import signal
import sys
import threading
import time

from lanework.queues import lock_keeper
from lanework.workers import hooks
from lanework.workers.execution import Execution
from lanework.workers.isolated_process import read_claims, write_outcome
from lanework.workers.loops import MainLoop, ThreadLoop
from lanework.workers.orders import Orders
from lanework.workers.processes import handle_signals, kill_own_group, start_thread
from lanework.workers.run_host import Site
from lanework.workers.run_watch import WATCH_SECONDS, RunWatch, track_spawned_work
from lanework.workers.runners import LoopJobs, MainThread, Threads


def main() -> None:
    orders = Orders.receive()
    board = orders.open_board()

    def note_signal(*_: object) -> None:
        board.signaled = True

    handle_signals(note_signal, signal.SIGTERM, signal.SIGINT)  # The worker decides when these jobs stop.
    lock_keeper.name_owner(orders.lock_owner(os.getpid()))
    tracker, all_ended, writing = track_spawned_work(), threading.Event(), threading.Lock()

    def die_with_parent() -> None:
        while os.getppid() == orders.parent:
            time.sleep(0.2)
        kill_own_group()

    start_thread("orphan-watch", die_with_parent)
    loop = MainLoop() if board.cells == 1 else ThreadLoop()
    site = Site(orders.load_app(), board, loop.run)
    site.context.run(hooks.start_process, site.app, loop.run)

    with open(int(sys.argv[1]), "r+b") as file:
        held = {cell: Execution(site, claim, cell) for cell, claim in enumerate(read_claims(file))}
        executions = list(held.values())

        def ended(execution: Execution) -> None:
            with writing:
                write_outcome(file, execution.outcome)
                del held[execution.cell]
                if not held:
                    all_ended.set()

        def keep_watch() -> None:
            while not all_ended.wait(WATCH_SECONDS):
                watch.look()

        watch = RunWatch(site, orders, tracker, loop, held, ended)
        board.ready = True
        if isinstance(loop, MainLoop):
            main_thread = MainThread(loop, watch.returned, lambda _: None)
            main_thread.submit(executions[0])
            main_thread.serve_during(keep_watch)
            return
        if executions[0].task and executions[0].task.is_async:  # A group's jobs are all of one task.
            for execution in executions:
                execution.on_loop = True
            LoopJobs(site, loop, watch.returned, lambda: None, lambda: None).submit(executions)
        else:
            threads = Threads(len(executions), watch.returned, lambda _: None)
            for execution in executions:
                threads.submit(execution)
        keep_watch()


if __name__ == "__main__":
    main()
