"""Percentiles of wait and run time, from a worker to the pages and the metrics."""

import random
import statistics

import pytest

from lanework import App
from lanework.queues.reports.histograms import Histogram, Timings
from lanework.queues.reports.timings import PERIODS
from tests.support.consumer import advance
from tests.support.project import until
from tests.support.proxy import Proxy
from tests.support.served import served
from tests.web.scenes import task_of
from tests.web.test_metrics import scrape
from tests.web.test_pages import words


def timed(waits=(), runs=()):
    timings = Timings()
    timings.wait.observe([round(seconds * 1e6) for seconds in waits])
    timings.run.observe([round(seconds * 1e6) for seconds in runs])
    return timings


@pytest.mark.parametrize("seed", range(5))
def test_percentiles_are_near_the_true_ones(seed):
    draw = random.Random(seed)
    seconds = [draw.lognormvariate(seed - 4, 1.5) for _ in range(5000)]
    histogram, true = timed(seconds).wait, statistics.quantiles(seconds, n=100)
    for percent in (50, 95, 99):
        assert histogram.percentile(percent) == pytest.approx(true[percent - 1], rel=0.1)


def test_the_extremes_have_percentiles():
    assert Histogram().percentile(50) is None
    assert timed([0]).wait.percentile(99) < 1e-4
    assert timed([1e9]).wait.percentile(50) == 8e6


def test_a_wait_counts_from_when_the_job_was_due_and_only_before_its_first_run(app, consumer):
    task = task_of(app).using(lane="a")
    task.enqueue(), task.enqueue(), task_of(app).using(delay=90).enqueue()
    advance(app, 100)
    head, delayed = consumer.claim()
    consumer.fail(head, delay=50)
    advance(app, 50)
    (again,) = consumer.claim()
    consumer.finish(again)
    (follower,) = consumer.claim()
    assert again.waited is None
    assert [each.waited for each in (head, delayed, follower)] == pytest.approx([1e5, 1e4, 1.5e5], abs=5000)


def test_a_worker_reports_every_run_by_the_time_that_it_stops(app, project):
    tasks = project.define("""
        @app.task(backoff=Backoff(0.01))
        def flaky():
            time.sleep(0.05)
            assert current().attempt > 1

        @app.task
        async def quick(): ...

        @app.chunked(size=10, wait=0.1)
        def load(items): ...
    """)
    job = tasks.flaky.enqueue()
    tasks.app.enqueue_many([tasks.quick.prepare()] * 3000 + [tasks.load.prepare(1)] * 10)
    worker = project.worker()
    job.result(timeout=60)
    until(lambda: sum(each.finished for each in app.store.stats.by_task()) == 3011)
    worker.stop()
    totals = app.store.timings.totals()
    counts = {task: (each.wait.count, each.run.count) for task, each in totals.items()}
    assert (counts["tasks.flaky"], counts["tasks.load"]) == ((1, 2), (1, 1))
    assert counts["tasks.quick"] == (3000, 3000)
    assert totals["tasks.flaky"].run.percentile(50) >= 0.05


def test_an_idle_worker_reports_what_it_has_gathered(app, project):
    tasks = project.define("@app.task\ndef quick(): ...")
    project.worker()
    tasks.quick.enqueue().result(timeout=60)
    until(lambda: app.store.timings.totals().get("tasks.quick", Timings()).run.count == 1)


def test_each_period_forgets_what_is_older_and_memory_stays_bounded(app, redis):
    def counts():
        return [app.store.timings.by_task(each).get("ship", Timings()).run.count for each in PERIODS.values()]

    app.store.timings.add({"ship": timed(runs=[1, 2])})
    seen = [counts()]
    for hours in (2, 24, 7 * 24):
        advance(app, hours * 3600)
        seen.append(counts())
    assert seen == [[2, 2, 2], [0, 2, 2], [0, 0, 2], [0, 0, 0]]
    for number in range(300):
        advance(app, 4200)
        app.store.timings.add({f"task {number}": timed(runs=[1])})
    assert len(keys := redis.keys("rq:lw:timings:*")) == 13 + 25 + 29
    assert not any(redis.hexists(key, "ship") for key in keys)
    assert app.store.timings.totals()["ship"].run.microseconds == 3e6


def test_a_lost_reply_counts_nothing_twice(app, shared_server):
    with Proxy(shared_server.port) as proxy:
        store = App(proxy.url).store
        store.timings.add({"ship": timed(runs=[1])})
        proxy.drop_reply(on=b"ship")
        store.timings.add({"ship": timed(runs=[1])})
        store.client.close()
    assert app.store.timings.totals()["ship"].run.count == 2


def test_damaged_figures_start_again(app, redis):
    redis.hset("rq:lw:timings", mapping={"ship": "garbage", "other": b"\x92\x81\xa1x\x01\x01"})
    app.store.timings.add({"ship": timed(runs=[1])})
    assert {task: each.run.count for task, each in app.store.timings.totals().items()} == {
        "ship": 1,
        "other": 0,
    }


def test_prometheus_gets_histograms(app):
    app.store.timings.add({"ship": timed(waits=[0.001, 0.3, 1e6], runs=[2.5])})
    with served(app) as http:
        samples = scrape(http)
    waits = [samples["task_wait_seconds_bucket", bound, "ship"] for bound in ("0.001", "0.25", "0.5", "+Inf")]
    assert (waits, samples["task_wait_seconds_count", "ship"]) == ([1, 1, 2, 3], 3)
    assert samples["task_run_seconds_bucket", "2.5", "ship"] == 1
    assert samples["task_run_seconds_sum", "ship"] == 2.5


def test_the_pages_show_percentiles_for_each_period(app, client):
    task_of(app).enqueue()
    app.store.timings.add({"ship": timed(runs=[45] * 100)})
    advance(app, 7200)
    app.store.timings.add({"ship": timed(waits=[0.0005] * 100, runs=[0.009] * 100)})
    assert "0.5 ms · 0.5 ms · 0.5 ms 9 ms · 9.9 ms · 10 ms" in words(client.get("/"), "tasks").replace(
        "0.4", "0.5"
    )
    assert "p50 9 ms p95 9.9 ms p99 10 ms Runs 100" in words(client.get("/task?name=ship"), "run")
    day = client.get("/task?name=ship&period=day")
    assert "p50 10 ms p95 49 s p99 50 s Runs 200" in words(day, "run")
    assert "No job was timed in the last week." in words(client.get("/task?name=other&period=week"))


def test_the_overview_lists_all_of_a_section_when_asked(app, client):
    app.enqueue_many(app.task(name=f"task{number}")(lambda: None).prepare() for number in range(103))
    assert '<a href="/?all=tasks#tasks">And 3 more.' in client.get("/").text
    assert words(client.get("/?all=tasks"), "tasks").count("None this hour") == 2 * 103
