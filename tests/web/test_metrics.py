import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from lanework import App
from lanework.queues.reports.histograms import Timings
from tests.support.proxy import Proxy
from tests.support.served import served

ROOT = Path(__file__).parents[2]


def scrape(http):
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    return {
        (sample.name.removeprefix("lanework_"), *(v for _, v in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_queues_tasks_limits_and_alerts(app, consumer):
    ship = app.task(name="ship", limits=[app.limit("carrier", concurrency=2)])(lambda: None)
    app.enqueue_many(ship.using(lane=lane).prepare() for lane in "aabcde")
    first, second = consumer.claim()
    consumer.dead_letter(first)
    consumer.finish(second)
    consumer.claim()
    odd = 'a "b"\\\nlanework_redis_up 0'
    app.store.alerts.report("event", odd, "It happened.")
    app.store.timings.add({"ship": Timings()})

    with served(app) as http:
        metrics = scrape(http)
        assert http.get("/healthz", headers={"Authorization": ""}).text == "ok\n"
    expected = {
        ("redis_up",): 1,
        ("queue_waiting_jobs", "default"): 1,
        ("queue_blocked_jobs", "default"): 1,
        ("queue_running_jobs", "default"): 2,
        ("queue_dead_letters", "default"): 1,
        ("jobs_accepted_total", "default", "ship"): 6,
        ("jobs_finished_total", "default", "ship"): 1,
        ("errors_total", "Boom", "default", "ship"): 1,
        ("limit_in_use", "carrier"): 2,
        ("held_lanes",): 1,
        ("alert_open", "event", "", odd): 1,
    }
    assert {name: metrics.get(name) for name in expected} == expected

    names = {re.sub(r"(?<=_seconds)_(bucket|count|sum)$", "", name) for name, *_ in metrics}
    assert set(re.findall(r"lanework_(\w+)", (ROOT / "deploy/prometheus/rules.yml").read_text())) <= names
    assert set(re.findall(r"`lanework_(\w+)`", (ROOT / "docs/operating/monitoring.md").read_text())) == names


def test_without_redis_the_scrape_says_so_and_health_fails(shared_server):
    with Proxy(shared_server.port) as proxy, served(App(f"redis://127.0.0.1:{proxy.port}")) as http:
        proxy.cut()
        assert scrape(http) == {("redis_up",): 0}
        assert http.get("/healthz").status_code == 503
