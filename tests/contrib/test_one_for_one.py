"""OUTBOX_ORDERS sets how many orders are committed before, during (a tenth) and after the outage."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from lanework import App
from lanework.local_redis import LocalRedis
from tests.contrib.django.managed import Site
from tests.support.consumer import state
from tests.support.project import Project, Running, until

ORDERS = int(os.environ.get("OUTBOX_ORDERS", "30"))
PATIENCE = 45 + ORDERS / 10


@pytest.mark.timeout(4 * PATIENCE)
@pytest.mark.parametrize("library", ["django", "sqlalchemy"])
@pytest.mark.slow
def test_jobs_match_committed_rows_through_killed_producers_and_an_outage(library, database_url, tmp_path):
    shutil.copytree(Path(__file__).with_name("programs"), tmp_path, dirs_exist_ok=True)
    patient = {"timeout": 30} if database_url.startswith("sqlite") else {}
    engine = sa.create_engine(database_url, connect_args=patient)

    def query(text):
        with engine.connect() as connection:
            return connection.execute(sa.text(text)).all()

    def count(table):
        return query(f"SELECT count(*) FROM {table}")[0][0]

    def more_orders(n):
        goal = count("orders") + n
        until(lambda: count("orders") >= goal, PATIENCE, f"{n} more orders")

    with LocalRedis(durable=True) as redis, STARTERS[library](tmp_path, redis.url, database_url) as project:
        producers, scheduler, worker = project.produce(), project.start("scheduler"), project.worker()
        producers.says("ready")
        scheduler.says("Scheduler")
        worker.says("Worker")
        project.allow("start")
        more_orders(ORDERS)
        redis.stop()
        more_orders(ORDERS // 10 + 3)
        left_behind = count("lanework_outbox")
        assert left_behind > 0
        redis.start()
        more_orders(ORDERS)
        redis.stop()  # What is committed now has no later job to carry it along. Only the relay can.
        more_orders(4)
        project.allow("stop")
        assert producers.wait() == 0
        redis.start()
        until(lambda: count("lanework_outbox") == 0, PATIENCE, "the relay")
        app = App(redis.url)
        until(lambda: not (state(app).has_work or state(app).deferred), PATIENCE, "the worker")
        app.store.client.close()

    events, rows = project.events(), query("SELECT lane, token FROM orders ORDER BY id")
    engine.dispose()
    assert [event for event in events if event[0] == "producer failed"] == []
    ran = [(lane, token) for what, lane, token in events if what == "shipped"]
    assert sorted(ran, key=lambda job: job[0]) == sorted(map(tuple, rows), key=lambda row: row[0])
    kills = sum(event[0] == "killed" for event in events)
    assert kills > 0
    print(f"RESULT {len(rows)} rows, {len(ran)} jobs, {kills} kills, {left_behind} rows left by the outage")


class DjangoShop(Site):
    def produce(self):
        return self.manage("shell", "-v", 0, "-c", "import django_orders; django_orders.produce()")


class SqlalchemyShop(Project):
    def __init__(self, folder, url, database_url):
        super().__init__(folder, url)
        self.env |= {"LANEWORK_APP": "sqlalchemy_orders", "SHOP_DATABASE": database_url}

    def produce(self):
        command, log = [sys.executable, "sqlalchemy_orders.py"], self.folder / "log-producers"
        self._started.append(Running(command, self.folder, os.environ | self.env, log))
        return self._started[-1]


STARTERS = {"django": DjangoShop, "sqlalchemy": SqlalchemyShop}
