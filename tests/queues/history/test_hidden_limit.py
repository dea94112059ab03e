"""Hosts that hide maxmemory or its policy, or that refuse INFO to scripts."""

import json
import os
from contextlib import ExitStack

import pytest
from redis import ResponseError

from lanework import App, ConfigError, RedisFull
from lanework.cli.server_report import server_findings
from lanework.queues.scripting import scripts
from lanework.queues.scripting.scripts import EVEN_IF_FULL, script
from lanework.scheduler.alerts.notifier import Notifier
from lanework.scheduler.alerts.watcher import Watcher
from tests.support.consumer import Consumer, state
from tests.support.hiding_host import HidingHost
from tests.support.project import Project
from tests.support.rq_clients import counted, rq_queue
from tests.support.served import served

MIB = 2**20
BODY = os.urandom(50_000)
LIMIT = ("maxmemory", "maxmemory_human")
POLICY = (*LIMIT, "maxmemory_policy")
HIDING = [
    pytest.param({"hides": POLICY}, id="limit and policy"),
    pytest.param({"hides": LIMIT}, id="limit", marks=pytest.mark.slow),
    pytest.param({"hides": POLICY, "info_in_scripts": False}, id="both, and no INFO", marks=pytest.mark.slow),
]
hiding = pytest.mark.parametrize("traits", HIDING)


class Scene:
    def __init__(self, host):
        self.host, self.app = host, App(host.url)
        self.task = self.app.task(name="t")(lambda body=b"": None)
        self._job = self.task.prepare(BODY)
        self.consumer = Consumer(self.app)
        self._watcher = Watcher(self.app, "scheduler", Notifier(self.app, None))

    def fill(self):
        with pytest.raises(RedisFull):
            for _ in range(2000):
                self.app.enqueue_many([self._job])

    def finish(self, jobs):
        while jobs > 0 and (claimed := self.consumer.claim(min(jobs, 20))):
            self.consumer.finish(*claimed)
            jobs -= len(claimed)

    def advance(self, seconds):
        """Unlike the usual one, this works on a Redis that is full."""
        move = "#!lua flags=allow-oom\nredis.call('HINCRBY', 'rq:lw:settings', 'clock', ARGV[1])"
        self.host.admin.eval(move, 0, seconds * 1000)
        while self.app.store.maintenance.run_round("test", "scheduler", 0, reclaim=False).next_in == 0:
            pass

    def alerts(self):
        self._watcher.check()
        return {alert.kind: alert.message for alert in self.app.store.open_alerts.read()}

    def findings(self):
        with self.app.store.unchecked() as store:
            found = server_findings(store.server.info(), store.memory.read(), store.memory.usage())
        return {each.subject: f"{each.level}: {each.message}" for each in found}

    def used(self):
        return self.app.store.memory.read().used / MIB

    def follow_up(self, claim):
        job, sender = self.task.prepare(os.urandom(20_000)), f"{claim.job_id} {claim.token}"
        return self.app.store.admission.offer([job], [os.urandom(8).hex()], sender, "follow-up").count


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(policy="noeviction", **traits):
            host = stack.enter_context(
                HidingHost("--maxmemory", "25mb", "--maxmemory-policy", policy, **traits)
            )
            scene = Scene(host)
            stack.callback(scene.app.store.client.close)
            return scene

        yield start


def test_the_imitation_hides_from_scripts_too(start):
    source = "#!lua\nreturn redis.call('INFO', 'memory')"
    client = start(hides=LIMIT).app.store.client
    for info in (client.call("INFO"), client.call("EVAL", source, 0)):
        assert b"\nused_memory:" in info and b"\nmaxmemory:" not in info
    with pytest.raises(ResponseError, match="Unknown"):
        start(info_in_scripts=False).app.store.client.call("EVAL", source, 0)


def test_the_limit_is_not_learned_from_an_old_report(start):
    scene = start(hides=LIMIT, info_in_scripts=False)
    scene.alerts()
    producer = App(scene.host.url).task(name="t")(lambda body: None)
    with pytest.raises(RedisFull):
        for _ in range(2000):
            producer.enqueue(BODY)
    assert scene.app.store.memory.read().limit / MIB == pytest.approx(25, abs=1)


def test_an_allkeys_policy_is_refused_although_the_limit_is_hidden(start):
    scene = start("allkeys-lru", hides=LIMIT)
    with pytest.raises(ConfigError, match="allkeys-lru"):
        scene.task.enqueue()
    assert scene.findings()["eviction"].startswith("problem")


def test_a_host_that_evicts_in_secret_is_reported_and_producers_are_stopped(start, tmp_path):
    scene = start("allkeys-lru", hides=POLICY)
    assert scene.findings()["eviction"].startswith("warning: The host hides")
    scene.fill()
    assert "restart a worker" in scene.alerts()["redis_evicts"]
    for key in scene.host.admin.keys("rq:job:*")[:100]:  # A worker that starts would forget the limit.
        scene.host.admin.delete(key)
    evicted = scene.host.admin.info("stats")["evicted_keys"]
    assert 0 < evicted < 100
    for _ in range(2):
        scene.advance(10)
        scene.fill()
    assert scene.host.admin.info("stats")["evicted_keys"] == evicted
    with Project(tmp_path, scene.host.url) as project:
        checked = project.run("check", "--json", env={"LANEWORK_APP": ""})
    findings = {each["subject"]: each["level"] for each in json.loads(checked.stdout)["redis"]}
    assert (checked.returncode, findings["eviction"]) == (1, "problem")

    scene.host.admin.config_set("maxmemory", "50mb", "maxmemory-policy", "noeviction")
    scene.consumer.beat()
    scene.app.enqueue_many([scene.task.prepare(BODY)] * 100)
    scene.alerts()
    scene.advance(3601)
    assert "redis_evicts" not in scene.alerts()
    assert scene.findings()["eviction"].startswith("warning")


def test_a_cache_beside_the_jobs_teaches_no_limit(start):
    scene = start("volatile-lru", hides=POLICY)
    scene.alerts()
    for n in range(600):
        scene.host.admin.set(f"cache:{n}", b"x" * 50_000, ex=600)
    scene.alerts()
    scene.task.enqueue()
    assert scene.app.store.memory.read().source == "unknown"


@hiding
def test_nothing_claims_to_know_a_limit_that_has_not_shown_itself(start, traits):
    scene = start(**traits)
    assert "a limit that the host hides" in scene.findings()["memory"]
    with served(scene.app) as http:
        assert "redis_limit_bytes" not in http.get("/metrics").text


@hiding
def test_a_full_history_shrinks_to_a_quarter_of_the_limit_and_no_job_is_refused(start, traits):
    scene = start(**traits)
    for _ in range(12):
        scene.app.enqueue_many([scene.task.prepare(BODY)] * 50)
        scene.consumer.drain()
    scene.advance(1)
    memory = scene.app.store.memory.read()
    assert (memory.source, 23 < memory.limit / MIB < 27) == ("refusal", True)
    assert scene.used() < 10
    assert "refused a write" in scene.findings()["memory"]


@hiding
def test_maintenance_notices_a_redis_that_refuses_only_other_clients(start, traits):
    scene = start(**traits)
    scene.app.enqueue_many([scene.task.prepare(BODY)] * 300)
    scene.consumer.drain()
    scene.host.admin.setrange("ballast", int((25.2 - scene.used()) * MIB), b"x")
    with pytest.raises(ResponseError, match="maxmemory"):
        rq_queue(scene.app).connection.set("theirs", 1)
    scene.alerts()
    scene.advance(1)
    assert scene.used() < 21
    rq_queue(scene.app).enqueue("t")


@pytest.mark.parametrize("traits", [*HIDING, pytest.param({"info_in_scripts": False}, id="no INFO")])
def test_follow_ups_have_room_even_the_first_time_and_producers_then_leave_a_reserve(start, traits):
    scene = start(**traits)
    scene.task.enqueue()
    (running,) = scene.consumer.claim()
    scene.app.store.client.call("SCRIPT", "LOAD", script("enqueue/enqueue" + EVEN_IF_FULL).source)
    scene.fill()
    assert scene.used() > 24
    assert sum(scene.follow_up(running) for _ in range(50)) == 50
    with pytest.raises(RedisFull):
        for _ in range(200):
            scene.follow_up(running)
    assert scene.used() < 28.5
    assert "waiting jobs" in scene.alerts()["redis_memory"]

    while scene.used() > 23.5:
        scene.finish(5)
        scripts.run(scene.app.store.client, "history/make_room")
    while scene.used() < 23:  # Lua's garbage goes a megabyte at a time, which may have cleared the reserve.
        scene.host.admin.rpush("ballast", BODY)
    scene.alerts()
    with pytest.raises(RedisFull):
        while True:  # Only what is left of the history makes room.
            scene.task.enqueue(BODY)
    assert scene.used() < 24
    scene.finish(100)
    scene.task.enqueue(BODY)


@hiding
def test_a_limit_that_is_raised_or_lowered_is_noticed(start, traits):
    scene = start(**traits)

    def limit_after_filling():
        scene.advance(6)
        scene.fill()
        return round(scene.app.store.memory.read().limit / MIB)

    assert limit_after_filling() == 25
    scene.finish(100)
    assert [limit_after_filling() for _ in range(3)] == [25] * 3
    waiting = state(scene.app).ready
    scene.host.admin.config_set("maxmemory", "32mb")
    limit_after_filling()
    assert limit_after_filling() == 32
    assert state(scene.app).ready > waiting + 80
    scene.finish(350)
    scene.advance(61)
    scene.host.admin.config_set("maxmemory", "22mb")
    limit_after_filling()
    assert limit_after_filling() <= 23
    assert not scene.host.admin.exists("rq:lw:room")


def test_a_host_that_hides_even_what_is_used_still_gives_up_history_and_alerts(start):
    scene = start(hides=(*POLICY, "used_memory"))
    scene.fill()
    scene.finish(100)
    scene.task.enqueue(os.urandom(500_000))
    scene.host.admin.config_set("maxmemory", "10mb")
    assert "waiting jobs" in scene.alerts()["redis_memory"]
    assert "does not say" in scene.findings()["memory"]


@pytest.mark.slow
@hiding
def test_a_worker_drains_a_redis_that_is_full_of_jobs_which_each_enqueue_another(start, traits, tmp_path):
    scene = start(**traits)
    with Project(tmp_path, scene.host.url) as project:
        tasks = project.define("""
            @app.task
            def second(body): pass

            @app.task
            def first(body): second.enqueue(body[:20_000])
        """)
        accepted = 0
        with pytest.raises(RedisFull):
            while tasks.first.enqueue(BODY):
                accepted += 1
        project.burst()
        assert counted(scene.app, "finished") == 2 * accepted
        assert project.run("check").returncode == 0
