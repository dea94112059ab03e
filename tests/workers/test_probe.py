from lanework.queues.registry import heartbeats
from lanework.workers.probe import main
from lanework.workers.registration import register
from tests.support.consumer import advance
from tests.support.project import until
from tests.support.proxy import Proxy


def test_a_probe_passes_while_this_hosts_process_has_a_lease(app, consumer, monkeypatch):
    monkeypatch.setenv("LANEWORK_REDIS_URL", app.store.client.url)

    def codes():
        return [main([role, question]) for role in ("worker", "scheduler") for question in ("ready", "alive")]

    app.store.maintenance.run_round("another-host-1-abcdef", "scheduler", 60, reclaim=False)
    assert codes() == [1, 1, 1, 1]
    consumer.beat()
    assert codes() == [0, 0, 1, 1]
    advance(app, 31)
    app.store.maintenance.run_round(heartbeats.new_name(), "scheduler", 60, reclaim=False)
    assert codes() == [1, 1, 0, 0]


def test_a_worker_is_ready_only_while_it_works_and_alive_unless_it_is_stuck(app, consumer, monkeypatch):
    monkeypatch.setenv("LANEWORK_REDIS_URL", app.store.client.url)
    register(app, heartbeats.new_name(), use_loop=False, rescue=True).beat(
        ["default"], heartbeats.Leases([]), heartbeats.WorkerStatus()
    )
    codes = []
    for health in ("starting", "working", "starting", "stuck"):
        consumer.beat(health=health)
        codes.append((main(["worker", "ready"]), main(["worker", "alive"])))
    assert codes == [(1, 0), (0, 0), (1, 0), (1, 1)]


def test_a_scheduler_whose_loop_is_stuck_fails_both_probes(app, project, monkeypatch):
    monkeypatch.setenv("LANEWORK_REDIS_URL", app.store.client.url)
    project.define(
        "app.periodic_tasks.append((0, lambda: allowed('hang') and (record('hangs'), wait_for('never'))))"
    )
    project.start("scheduler")
    until(lambda: main(["scheduler", "ready"]) == 0)
    project.allow("hang")
    project.saw("hangs")
    advance(app, 5)
    assert (main(["scheduler", "ready"]), main(["scheduler", "alive"])) == (1, 1)


def test_a_redis_outage_restarts_nothing(shared_server, monkeypatch):
    with Proxy(shared_server.port) as proxy:
        proxy.cut()
        monkeypatch.setenv("LANEWORK_REDIS_URL", f"redis://127.0.0.1:{proxy.port}")
        assert (main(["worker", "alive"]), main(["worker", "ready"])) == (0, 1)
