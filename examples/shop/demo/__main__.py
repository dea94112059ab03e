"""Runs the shop through a bad day, then checks its books."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click
from rich.console import Console

from examples.shop import store
from examples.shop.demo import customers
from examples.shop.demo.audit import audit
from examples.shop.demo.flaky_carrier import FlakyCarrier
from examples.shop.demo.screen import Screen, show_findings
from examples.shop.demo.worker import Worker
from examples.shop.tasks import app
from lanework import Job, LaneworkError, Status
from lanework.local_redis import LocalRedis

FAILURE_RATE = 0.1
STALL_SECONDS = 45

console = Console(highlight=False, markup=False, soft_wrap=True)


@click.command()
@click.option("--orders", default=200, type=click.IntRange(1, 10_000), show_default=True)
@click.option("--no-lanes", is_flag=True, help="Give each job a lane of its own, and watch the audit fail.")
def main(orders: int, no_lanes: bool) -> None:
    """Run the shop through a flaky carrier and a killed worker, then check its ledger."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    began = time.monotonic()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lanework-shop-")))
        redis = stack.enter_context(LocalRedis())
        carrier = stack.enter_context(FlakyCarrier(FAILURE_RATE, stall_after=orders * 5 // 2))
        for name in [name for name in os.environ if name.startswith("LANEWORK_")]:
            del os.environ[name]  # Options meant for your own workers are not for these.
        os.environ.update(
            LANEWORK_REDIS_URL=redis.url, CARRIER_URL=carrier.url, SHOP_DATABASE=str(folder / "shop.sqlite3")
        )

        events = customers.make_events(orders)
        sent = customers.place(events, lanes=not no_lanes)
        jobs = [job for job in sent if not job.duplicate]
        console.print(f"A shop has {orders} orders of 5 events each, and one event is invalid.", style="bold")
        console.print(f"Enqueued {len(sent):,} times, which made {len(jobs):,} jobs: the rest were repeats.")
        console.print(f"Two workers start. The carrier fails {FAILURE_RATE:.0%} of their requests.")
        workers = [stack.enter_context(Worker(folder / f"worker-{number}.log")) for number in (1, 2)]
        watch(workers, carrier, jobs, orders)

        console.print()
        dead = report(jobs, carrier)
        findings = audit(events, store.ledger(), carrier.labels, store.labels(), dead)
    console.print()
    show_findings(console, findings)
    if any(finding.faults for finding in findings):
        raise click.ClickException("The shop's books are wrong.")
    console.print(f"\nPassed in {time.monotonic() - began:.0f} s. The app is examples/shop/tasks.py.")


def watch(workers: Sequence[Worker], carrier: FlakyCarrier, jobs: Sequence[Job], orders: int) -> None:
    """Shows progress until no job is left to run, and kills a worker halfway."""
    living, recorded, moved_at = list(workers), 0, time.monotonic()
    with Screen(console, orders * 5 - 1, orders) as screen:
        while True:
            (queue,) = app.store.queues.states(["default"])
            if (count := len(store.ledger())) > recorded:
                recorded, moved_at = count, time.monotonic()
            screen.show(
                recorded,
                len(store.labels()),
                f"workers {len(living)}, running {queue.running}, backing off {queue.scheduled}, "
                f"waiting {queue.waiting}, dead {queue.dead}",
            )
            if not (queue.waiting or queue.running or queue.scheduled):
                return
            # The carrier stalls halfway, so that the kill is sure to catch jobs between two side effects.
            if not carrier.resumed.is_set() and 0 < queue.running <= carrier.stalled:
                living.remove(kill_busiest(living, jobs))
                carrier.resumed.set()
            for worker in living:
                if not worker.is_alive or time.monotonic() - moved_at > STALL_SECONDS:
                    log = worker.log.read_text(errors="replace")[-3000:]
                    raise click.ClickException(f"The work has stopped. A worker's log ends:\n{log}")
            time.sleep(0.1)


def kill_busiest(workers: Sequence[Worker], jobs: Sequence[Job]) -> Worker:
    holders = [info.worker for info in map(Job.info, jobs) if info.status is Status.STARTED]
    victim = max(workers, key=lambda worker: sum(f"-{worker.pid}-" in name for name in holders))
    victim.kill()
    console.print(
        f"SIGKILL for a busy worker. Its jobs wait out its lease of {app.lease:g} s.", style="yellow"
    )
    return victim


def report(jobs: Sequence[Job], carrier: FlakyCarrier) -> list[str]:
    """Tells what the jobs went through, and returns the idempotency keys of the dead letters."""
    infos = [job.info() for job in jobs]
    rescued = sum(any(attempt.ending == "lapse" for attempt in job.attempts()) for job in jobs)
    shipments = [info for info in infos if info.task.endswith(".ship") and info.status is Status.FINISHED]
    stale = sum(app.job(info.id).result(0) is None for info in shipments)
    dead = [info for info in infos if info.status is Status.FAILED]
    console.print(
        f"The carrier refused {carrier.refused} requests, and never answered {carrier.unanswered} more."
    )
    console.print(f"Jobs taken over from the killed worker: {rescued}. Skipped as stale: {stale}.")
    for info in dead:
        console.print(f"Dead letter: {info.message}")
    return [info.idempotency_key for info in dead]


if __name__ == "__main__":
    try:
        main()
    except LaneworkError as error:
        sys.exit(f"Error: {error}")
