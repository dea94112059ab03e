"""One chaos run, from a full history to the verdict."""

import time

from lanework.local_redis import LocalRedis
from lanework.queues.connection.keys import Key
from tests.chaos import evidence
from tests.chaos.checker import VIOLATIONS, check
from tests.chaos.faults import Faults
from tests.chaos.fleet import Fleet
from tests.support.consumer import advance, stores_of, sweep
from tests.support.project import until

# These grow with the app's tasks and queues, never with its jobs.
_LASTING = (Key.settings, Key.counts, Key.tasks, Key.routes, Key.queues, Key.served, Key.wakeup, Key.active)
_CAPPED = (Key.clock, Key.samples, Key.alerts, Key.notifications, Key.timings, Key.timing_tokens)
_PER_SHARD = (Key.messages, Key.received)
_ALLOWED = (*_LASTING, *_CAPPED, *_PER_SHARD)


def maxmemory_for(jobs):
    """Small enough for a backlog to fill it. Idempotency records never yield, so each job adds a little."""
    return 10 * 2**20 + 6 * jobs


def run(folder, *, jobs, faults, seed, seconds, lease=3, workers=3, schedulers=2, package=None):
    maxmemory = maxmemory_for(jobs)
    settings = ("--appendfsync", "always", "--maxmemory", str(maxmemory))
    with (
        LocalRedis(directory=folder / "redis", durable=True, args=settings) as server,
        Fleet(folder, server.url, lease=lease, port=server.port, package=package) as fleet,
    ):
        start(fleet, "all", jobs, seed, seconds, workers, schedulers)
        return endure(fleet, Faults(fleet, server, seed, maxmemory), faults, seconds)


def start(fleet, mix, jobs, seed, seconds, workers, schedulers):
    for _ in range(workers):
        fleet.add_worker()
    for _ in range(schedulers):
        fleet.add("scheduler")
    fleet.fill_history()
    fleet.add_producers(mix, seed, jobs, seconds)
    until(lambda: fleet.finished() or fleet.complaints, what="the first job")


def endure(fleet, injector, faults, seconds, wind_down=lambda: None):
    with evidence.logging_progress(fleet):
        injector.inject(faults, seconds)
        fleet.drain()
        wind_down()
    verdict = judge(fleet)
    verdict.figures["faults"] = injector.done.total()
    verdict.figures.update({f"faults: {kind}": count for kind, count in injector.done.items()})
    return verdict


def conclude(fleet):
    fleet.drain()
    return judge(fleet)


def judge(fleet):
    fleet.stop()
    began = time.monotonic()
    verdict = check(fleet.history.records)
    verdict.figures["seconds to check"] = round(time.monotonic() - began)
    done, counted = verdict.figures["jobs done"], fleet.finished()
    if not done - verdict.figures["jobs done whose cancel had no answer"] <= counted <= done:
        fleet.complaints.append(f"Redis counted {counted} finished jobs.")
    if fleet.complaints:
        verdict.violations["other failures"] = fleet.complaints
    if verdict.violations:  # The search for stray keys would change what is there.
        evidence.save_keys(fleet.folder, fleet.app)
    if strays := stray_keys(fleet.app):
        verdict.violations["stray keys"] = strays
    return verdict


def stray_keys(app):
    """What is left once everything that expires has had the time to."""
    advance(app, 30 * 86400, reclaim=True)
    for store in stores_of(app):
        sweep(store)
    if hasattr(store := app.store.current(), "upkeep"):
        for shard in store.upkeep():
            shard.relay_messages()
            until(lambda shard=shard: _review_pointers(shard))
    return [
        key.decode()
        for key, prefix, client in evidence.keys_of(app)
        if not key.decode().startswith(tuple(each.under(prefix) for each in _ALLOWED))
        and client.pttl(key) == -1
    ]


def _review_pointers(shard):
    """Returns True once none is left."""
    shard.review_pointers()
    return not shard.store.client.call("EXISTS", Key.pointers.under(shard.store.client.prefix))


def report(verdict, most_examples=5):
    figures, violations = verdict.figures, verdict.violations
    lines = [f"{count:>12,}  {name}" for name, count in sorted(figures.items())]
    lines += [f"{figures['repeated runs'] / max(figures['runs'], 1):>12.3%}  of runs were repeats", ""]
    for name in (*VIOLATIONS, "stray keys", "other failures"):
        examples = violations.get(name, [])
        lines += [
            f"{len(examples):>12,}  {name}",
            *(f"{'':16}{example}" for example in examples[:most_examples]),
        ]
    return "\n".join(lines)
