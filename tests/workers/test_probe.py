from lanework.queues import chores, crew
from lanework.workers.probe import main
from tests.support.holder import advance
from tests.support.proxy import Proxy


def test_a_probe_passes_while_this_hosts_process_has_a_lease(app, holder, monkeypatch):
    monkeypatch.setenv("LANEWORK_REDIS_URL", app.link.url)

    def codes():
        return [main([role, question]) for role in ("worker", "scheduler") for question in ("ready", "alive")]

    chores.tick(app.link, "another-host-1-abcdef", "scheduler", 60, reclaim=False)
    assert codes() == [1, 1, 1, 1]
    holder.beat()
    assert codes() == [0, 0, 1, 1]
    advance(app, 31)
    chores.tick(app.link, crew.new_name(), "scheduler", 60, reclaim=False)
    assert codes() == [1, 1, 0, 0]


def test_a_redis_outage_restarts_nothing(shared_server, monkeypatch):
    with Proxy(shared_server.port) as proxy:
        proxy.cut()
        monkeypatch.setenv("LANEWORK_REDIS_URL", f"redis://127.0.0.1:{proxy.port}")
        assert (main(["worker", "alive"]), main(["worker", "ready"])) == (0, 1)
