"""`lanework shards set`."""

import json
from contextlib import ExitStack

import pytest

from lanework import App, ConfigError, Debounce, InvalidState, Unavailable
from lanework.queues.claims.values import Ending, RunFailure
from lanework.queues.shards.growth import growth, moves, tags
from tests.shards.scenes import ShardConsumer, assert_sound
from tests.stored import dump
from tests.support.project import Project


def grow(app, count):
    queues = app.store.listings.queue_names()
    for queue in queues:
        app.store.admin.switch_queue("close", queue)
    done = growth.grow(app.store.client, count)
    for queue in queues:
        app.store.admin.switch_queue("open", queue)
    return done


def advance(app, seconds):
    for shard in app.store.current().shards:
        shard.client.call("HINCRBY", f"{shard.client.prefix}lw:settings", "clock", seconds * 1000)
        shard.store.maintenance.run_round("test", "scheduler", 0, reclaim=False)


class Scene:
    """One of each thing that must carry over."""

    def __init__(self, app):
        self.app, self.task = app, app.task(name="t")(lambda n=0: None)
        self.index = app.task(name="index", debounce=Debounce(600, key="{doc}"))(lambda doc: None)
        consumer = ShardConsumer(app)
        self.finished = self.keyed("finished")
        consumer.drain()
        self.dead, self.waiting = self.keyed("dead"), [self.task.enqueue() for _ in range(8)]
        for claim in consumer.claim():
            if claim.lane:
                app.store.steps.write(claim, "record", "charge", b"\x01")
                consumer.end(
                    claim, Ending.DEAD, failure=RunFailure("Boom", "it broke", "a\x1fframes\x1fb"), hold=True
                )
            else:
                name = f"go:{claim.job_id}"
                app.store.steps.write(claim, "signal", name, "")
                consumer.end(claim, Ending.WAIT, failure=RunFailure("", "It waits."), waits=[name])
        self.delayed = self.keyed("delayed", delay=600)
        self.debounced = [self.index.enqueue(n) for n in range(8)]
        for n in range(8):
            app.signal(f"standing:{n}", n)

    def keyed(self, kind, **options):
        calls = (
            self.task.using(lane=f"{kind}{n}", idempotency_key=f"{kind}{n}", **options) for n in range(8)
        )
        return self.app.enqueue_many(each.prepare() for each in calls)

    def check(self):
        app, consumer = self.app, ShardConsumer(self.app)
        for kind in ("finished", "dead", "delayed"):
            again = [self.task.using(idempotency_key=f"{kind}{n}").enqueue().id for n in range(8)]
            assert again == [job.id for job in getattr(self, kind)]
        assert [self.index.enqueue(n).id for n in range(8)] == [job.id for job in self.debounced]
        assert not any(app.signal(f"standing:{n}", "other") for n in range(8))
        assert {(job.attempts()[0].traceback, job.steps()[0].done) for job in self.dead} == {
            ("aframesb", True)
        }
        assert (app.store.lanes.counts(), app.store.dead_letters.causes()[0].count) == ((8, 8), 8)
        assert [job.id for job in app.store.search.find("dead3")] == [self.dead[3].id]
        assert_sound(app)
        followers = [self.task.using(lane=f"dead{n}").enqueue() for n in range(8)]
        assert consumer.claim() == []
        for dead, waiting in zip(self.dead, self.waiting, strict=True):
            dead.retry(), app.signal(f"go:{waiting.id}")
        advance(app, 601)
        ran = consumer.drain()
        assert {*ran} == {
            job.id for job in (*self.dead, *followers, *self.waiting, *self.delayed, *self.debounced)
        }
        assert all(ran.index(a.id) < ran.index(b.id) for a, b in zip(self.dead, followers, strict=True))
        assert_sound(app)


@pytest.mark.parametrize("earlier", [1, 3])
def test_keys_delayed_jobs_dead_letters_and_signals_carry_over(one_shard, earlier):
    grow(one_shard, earlier)
    scene = Scene(one_shard)
    done = grow(one_shard, 12)
    assert done.keys == 24 and done.moved_jobs > 12
    scene.check()
    assert grow(one_shard, 12) is None


@pytest.mark.parametrize("script", ["set_layout", "import_job", "remove_job", "move_signal", "reserve"])
def test_a_change_that_is_cut_short_stops_the_app_until_it_is_run_again(one_shard, monkeypatch, script):
    scene, calls, run = Scene(one_shard), [], moves.scripts.run

    def dies_at_the_third(client, name, *args, **options):
        calls.extend([name] * name.endswith(script))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run(client, name, *args, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(moves.scripts, "run", dies_at_the_third)
        grow(one_shard, 5)
    with pytest.raises(Unavailable, match="lanework shards set 5"):
        scene.task.enqueue()
    with pytest.raises(InvalidState, match="cut short"):
        growth.grow(one_shard.store.client, 6)
    growth.grow(one_shard.store.client, 5)
    for queue in one_shard.store.listings.queue_names():
        one_shard.store.admin.switch_queue("open", queue)
    scene.check()


def test_it_names_all_that_stands_in_its_way(one_shard):
    app, task = one_shard, one_shard.task(name="t")(lambda: None)
    with ExitStack() as stack:
        stack.enter_context(app.lock("l")), stack.enter_context(app.batch())
        job = task.using(lane="a").enqueue()
        with pytest.raises(InvalidState) as refusal:
            growth.grow(app.store.client, 4)
    for words in (
        "are open: default",
        "running in default (1)",
        "Batches are under way: 1",
        "Locks are in use: 1",
    ):
        assert words in str(refusal.value)
    assert job.status() == "queued" and not task.enqueue().duplicate


def test_the_number_only_rises_and_needs_a_cluster(app, shared_server):
    with pytest.raises(InvalidState, match="only be raised"):
        growth.grow(app.store.client, 2)
    with pytest.raises(ConfigError, match="redis\\+cluster://"):
        growth.grow(App(shared_server.url).store.client, 2)
    plain = App(app.store.client.url.replace("+cluster", "") + "?prefix={rq}")
    with pytest.raises(ConfigError, match="several shards"):
        plain.task(name="t")(lambda: None).enqueue()


@pytest.mark.parametrize(("primaries", "count"), [(3, 12), (6, 12), (4, 16), (5, 7)])
def test_the_shards_are_spread_evenly_over_the_primaries(primaries, count):
    ranges = [range(16384 * n // primaries, 16384 * (n + 1) // primaries) for n in range(primaries)]
    slots = [*map(tags.slot_of, ["rq", *tags.more_tags(ranges, ["rq"], count - 1, ())])]
    shares = [sum(slot in each for slot in slots) for each in ranges]
    assert max(shares) - min(shares) == bool(count % primaries) and len({*slots}) == count


@pytest.mark.slow
def test_running_workers_and_producers_follow_by_themselves(one_shard, tmp_path):
    with Project(tmp_path, one_shard.store.client.url) as project:
        tasks = project.define("""
            @app.task(lane="l{n}", limits=[app.limit("api", concurrency=2)])
            def work(n):
                with app.lock(f"l{n}"):
                    return os.getpid()
        """)
        worker, scheduler = project.worker(), project.start("scheduler")
        pid = tasks.work.enqueue(0).result(30)
        assert "are open: default" in project.run("shards", "set", 4).stderr
        project.run("close", "default")
        assert "lanework open" in project.run("shards", "set", 4).stdout
        project.run("open", "default")
        jobs = [tasks.work.using(delay=0.1).enqueue(n) for n in range(20)]
        assert {job.result(30) for job in jobs} == {pid}
        *shown, permits = json.loads(project.run("shards", "--json").stdout)["shards"]
        assert sum(each["finished"] for each in shown) == 21 and min(each["finished"] for each in shown) > 0
        assert permits["shard"] == "permits" and project.run("check").returncode == 0
        assert (worker.stop(), scheduler.stop()) == (0, 0)
        assert "Traceback" not in worker.output + scheduler.output


def test_what_the_first_release_stored_on_a_cluster_is_shard_0(one_shard):
    stored, redis = json.loads(dump.path_of(1).read_text()), one_shard.store.client.redis_py()
    dump.write(redis, json.loads(json.dumps(stored["keys"]).replace('"rq:', '"{rq}:')))
    dump.set_clock(redis, stored["made_at"], "{rq}:")
    app, jobs = one_shard, {label: one_shard.job(job_id) for label, job_id in stored["jobs"].items()}
    app.store.client.call("HINCRBY", "{rq}:lw:settings", "clock", 120_000)
    while app.store.maintenance.run_round("test", "scheduler", 0, reclaim=True).next_in == 0:
        pass
    for batch in app.store.batches.recent():
        app.store.batches.cancel(batch.id)
    for job in app.store.jobs.infos([job.id for job in jobs.values()]):
        if job.status in ("queued", "deferred") or (job.phase == "backoff" and job.lane):
            app.job(job.id).cancel()
    while app.store.locks.sweep():
        pass
    before = {
        job.id: (job, app.job(job.id).attempts()) for job in app.store.jobs.infos([*stored["jobs"].values()])
    }
    assert {"delayed", "dead", "finished"} <= {job.phase for job, _ in before.values()}

    done = grow(app, 12)
    assert done.moved_jobs and done.keys
    assert {job.id: (job, app.job(job.id).attempts()) for job in app.store.jobs.infos([*before])} == before
    keyed = app.task(name="keyed", idempotency_key="{label}")(lambda label, copies=1: None)
    kept = [job for job, _ in before.values() if job.task == "keyed" and job.status != "canceled"]
    assert kept and [keyed.using(lane="a").enqueue(job.idempotency_key).id for job in kept] == [
        job.id for job in kept
    ]
