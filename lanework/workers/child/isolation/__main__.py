"""An isolated process. A job that is alone there has the main thread, so a signal interrupts a sleep."""

import os
import signal
import sys
import threading

from lanework.queues.locks import renewer
from lanework.workers.child import hooks
from lanework.workers.child.execution import Execution
from lanework.workers.child.isolation.handle import read_claims, write_outcome
from lanework.workers.child.loops import MainLoop, ThreadLoop
from lanework.workers.child.run_state import ProcessContext
from lanework.workers.child.run_watch import WATCH_SECONDS, RunWatch, track_spawned_work
from lanework.workers.child.runners import LoopJobs, MainThread, Threads
from lanework.workers.child_config import ChildConfig
from lanework.workers.processes import die_with_parent, handle_signals


def main() -> None:
    config = ChildConfig.receive()
    shared = config.open_shared_state()

    def note_signal(*_: object) -> None:
        shared.signaled = True

    handle_signals(note_signal, signal.SIGTERM, signal.SIGINT)  # The worker decides when these jobs stop.
    renewer.name_owner(config.lock_owner(os.getpid()))
    tracker, all_ended, writing = track_spawned_work(), threading.Event(), threading.Lock()

    die_with_parent(config.parent)
    loop = MainLoop() if shared.slots == 1 else ThreadLoop()
    context = ProcessContext(config.load_app(), shared, loop.run)
    context.variables.run(hooks.start_process, context.app, loop.run)

    with open(int(sys.argv[1]), "r+b") as file:
        claimed = {slot: Execution(context, claim, slot) for slot, claim in enumerate(read_claims(file))}
        for execution in (executions := list(claimed.values())):
            execution.claimed_at = 0  # This process has had to start since.

        def ended(execution: Execution) -> None:
            with writing:
                write_outcome(file, execution)
                del claimed[execution.slot]
                if not claimed:
                    all_ended.set()

        def keep_watch() -> None:
            while not all_ended.wait(WATCH_SECONDS):
                watch.look()

        watch = RunWatch(context, config, tracker, loop, claimed, ended)
        shared.ready = True
        if isinstance(loop, MainLoop):
            main_thread = MainThread(loop, watch.returned, lambda _: None)
            main_thread.submit(executions[0])
            main_thread.serve_during(keep_watch)
        elif executions[0].task and executions[0].task.is_async:  # A group's jobs are all of one task.
            for execution in executions:
                execution.on_loop = True
            LoopJobs(context, loop, watch.returned, lambda: None, lambda: None).submit(executions)
            keep_watch()
        else:
            threads = Threads(len(executions), watch.returned, lambda _: None)
            for execution in executions:
                threads.submit(execution)
            keep_watch()
    context.variables.copy().run(hooks.stop_process, context)


if __name__ == "__main__":
    main()
