"""Short stories with no random faults. Each needs one of Lanework's safeguards to end well."""

import subprocess
import sys
import time
from contextlib import contextmanager

from lanework.local_redis import LocalRedis
from lanework.queues.jobs.records import Status
from tests.chaos.checker import check
from tests.chaos.faults import set_clock
from tests.chaos.fleet import Fleet
from tests.chaos.history import DELAY, PRODUCERS, Event, Flavour
from tests.support.clusters import EvenCluster, set_shards
from tests.support.project import until


def play(scene, folder, package=None):
    """Returns the checker's violations."""
    with _redis(scene.shards) as url, Fleet(folder, url, lease=scene.lease, package=package) as fleet:
        scene(fleet)
        fleet.drain(standstill=15)
        violations = check(fleet.history.records).violations
        assert "lost" in violations or not fleet.complaints, fleet.complaints
        return violations


@contextmanager
def _redis(shards):
    with EvenCluster(1) if shards > 1 else LocalRedis() as server:
        if shards > 1:
            set_shards(server.url, shards)
        yield server.url


def scene(lease=30, shards=1):
    def mark(function):
        function.lease, function.shards = lease, shards
        return function

    return mark


def offer(fleet, *calls):
    """Each call is a list of (flavour, job, lane). A process with the fleet's package sends them."""
    plain = [[tuple(map(int, job)) for job in jobs] for jobs in calls]
    code = f"from tests.chaos.producer import offer\nfor jobs in {plain}: assert offer(jobs)"
    subprocess.run([sys.executable, "-c", code], cwd=fleet.folder, env=fleet.env, check=True)


def times(fleet, event, job):
    return sum(record[0] == event and record[4] == job for record in fleet.history.records())


def starts(fleet, job):
    return times(fleet, Event.STARTED, job)


def working_worker(fleet):
    """One that has finished job 1."""
    worker = fleet.add_worker()
    offer(fleet, [(Flavour.PLAIN, 1, 0)])
    until(fleet.finished)
    return worker


def open_gate(fleet, job):
    (fleet.folder / f"gate-{job}").touch()


@scene()
def a_retry_and_a_repeated_key(fleet):
    keyed = [(Flavour.KEYED, 3, 0)]
    offer(fleet, [(Flavour.FLAKY, 1, 7), (Flavour.PLAIN, 2, 7)], keyed, keyed)
    fleet.add_worker()


@scene()
def a_late_word_on_a_job_that_another_worker_has(fleet):
    """Job 1002 is prefetched behind 1001, requeued by the supervisor, and started elsewhere."""
    quick = [(Flavour.PLAIN, job, 0) for job in range(1, 401)]
    offer(fleet, quick)
    fleet.add_worker(threads=1)
    until(lambda: fleet.finished() == len(quick))
    offer(fleet, [(Flavour.GATED, 1001, 0), (Flavour.GATED, 1002, 0)])
    until(lambda: starts(fleet, 1001))
    fleet.add_worker(threads=1)
    until(lambda: starts(fleet, 1002))
    open_gate(fleet, 1001)
    until(lambda: fleet.finished() > len(quick))
    marker = fleet.app.task_named("work").enqueue(int(Flavour.PLAIN), 1003, 0)
    fleet.history.write(Event.OFFERED, job=1003)
    until(lambda: starts(fleet, 1002) > 1 or marker.status() is Status.FINISHED)
    open_gate(fleet, 1002)


@scene()
def a_job_hangs_beside_a_long_one(fleet):
    offer(fleet, [(Flavour.GATED, 1, 0), (Flavour.HANGS, 2, 7), (Flavour.PLAIN, 3, 7)])
    fleet.add_worker()
    # The stuck job ticks 50 times a second, so by then it is long past its timeout and its grace.
    until(lambda: times(fleet, Event.THREAD_WORKED, 2) > 200 or starts(fleet, 1) > 1)
    open_gate(fleet, 1)


@scene()
def a_job_times_out_and_cleans_up(fleet):
    """The slow jobs behind it need every thread."""
    offer(fleet, [(Flavour.OVERRUNS, 1, 0)])
    fleet.add_worker(threads=2)
    until(lambda: starts(fleet, 1) > 1)
    offer(fleet, [(Flavour.SLOW, job, 0) for job in (2, 3)])


@scene()
def jobs_leave_calls_with_executors(fleet):
    offer(fleet, [(Flavour.OFFLOADS, 1, 7), (Flavour.PLAIN, 2, 7), (Flavour.ASYNC_OVERRUNS, 3, 8)])
    fleet.add_worker()


@scene()
def a_job_times_out_with_a_subprocess(fleet):
    offer(fleet, [(Flavour.SPAWNS, 1, 7), (Flavour.SLOW, 2, 7)])
    fleet.add_worker()


@scene()
def a_job_crashes_beside_a_long_one(fleet):
    offer(fleet, [(Flavour.GATED, 1, 0)])
    fleet.add_worker()
    until(lambda: starts(fleet, 1))
    offer(fleet, [(Flavour.KILLS_PROCESS, 2, 0)])
    until(lambda: times(fleet, Event.CRASHED, 2))
    open_gate(fleet, 1)


@scene()
def jobs_go_on_after_their_cancel(fleet):
    """Their numbers choose what each tries: a step of each kind, an enqueue, or just to finish."""
    offer(fleet, [(Flavour.CANCELED, n * PRODUCERS, 0) for n in range(1, 6)])
    fleet.add_worker()


@scene()
def results_expire_at_once(fleet):
    working_worker(fleet)
    offer(fleet, [(Flavour.PARENT, 2, 0), (Flavour.AWAITED, 3, 0)])


@scene(shards=4)
def jobs_need_other_shards(fleet):
    working_worker(fleet)
    offer(fleet, [(Flavour.PARENT if job % 2 else Flavour.LIMITED, job, job) for job in range(2, 22)])


@scene()
def a_job_snoozes(fleet):
    offer(fleet, [(Flavour.SNOOZES, 1, 0)])
    fleet.add_worker()


@scene()
def lanes_fill_in_every_way_during_a_deploy(fleet):
    with fleet.stopped(working_worker(fleet)):
        ways = {7: Flavour.DELAYED, 8: Flavour.BY_RQ, 9: Flavour.BY_DIRECT_CALL}
        offer(fleet, [(flavour, lane, lane) for lane, flavour in ways.items()])
        time.sleep(DELAY)
        offer(fleet, [(Flavour.PLAIN, 10 + lane, lane) for lane in ways])


@scene()
def a_job_enqueues_into_a_full_redis(fleet):
    offer(fleet, [(Flavour.GATED, 1, 7), (Flavour.ENQUEUES, 2, 7)])
    fleet.add_worker()
    until(lambda: starts(fleet, 1))
    fleet.app.store.client.call("CONFIG", "SET", "maxmemory", 1)
    open_gate(fleet, 1)
    until(lambda: "errorstat_OOM" in fleet.app.store.client.info("errorstats") and starts(fleet, 2))
    time.sleep(0.5)
    fleet.app.store.client.call("CONFIG", "SET", "maxmemory", 0)


@scene(lease=3)
def the_clock_steps_under_a_long_job(fleet):
    offer(fleet, [(Flavour.GATED, 1, 0)])
    fleet.add_worker()
    fleet.add("scheduler")
    until(lambda: starts(fleet, 1))
    for step in range(1, 9):  # The worker may renew its lease before anyone looks at it.
        time.sleep(0.6)
        set_clock(fleet, step * 600_000)
    open_gate(fleet, 1)
