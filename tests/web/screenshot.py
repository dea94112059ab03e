"""Makes docs/overview.png again: python -m tests.web.screenshot

It plays an hour of a made-up shop through the real scripts, moving Redis's clock a minute at a time.
"""

import math
import random
from collections import defaultdict
from pathlib import Path

from lanework import App
from lanework.local_redis import LocalRedis
from lanework.queues.claims.values import Ending, Outcome, RunFailure
from lanework.queues.reports.histograms import Timings
from lanework.scheduler.alerts.notifier import Notifier
from lanework.scheduler.alerts.watcher import Watcher
from lanework.web import create_app
from tests.support.consumer import DAY, Consumer, advance
from tests.web.browser import chromium, served
from tests.web.scenes import task_of

RUN_SECONDS = {"shop.ship": 0.42, "shop.charge": 0.18, "mail.receipt": 0.035, "catalog.import_page": 2.4}
TIMEOUT = RunFailure(
    "ReadTimeout", "The carrier did not answer within 10 s", "Traceback (most recent call last): ..."
)
NO_ADDRESS = RunFailure("AddressRejected", "The carrier does not deliver to this postcode")
DECLINED = RunFailure("CardDeclined", "The card has expired")


def play_an_hour(app):
    chance = random.Random(4)
    app.queue("orders", owner="fulfilment", alert_age=3600)
    app.queue("imports", alert_age=3600)
    carrier = app.limit("carrier", concurrency=200)
    ship = task_of(
        app, "shop.ship", queue="orders", limits=[carrier], lane="order:{card}", subject="order {card}"
    )
    charge = task_of(app, "shop.charge", queue="orders")
    receipt = task_of(app, "mail.receipt", queue="mail")
    page = task_of(app, "catalog.import_page", queue="imports")
    consumers = {name: Consumer(app, [name]) for name in ("orders", "mail", "imports")}
    watcher = Watcher(app, "scheduler", Notifier(app, None))
    orders = iter(range(48_000, 10**6))

    for minute in range(62):
        busy = 30 + 14 * math.sin(minute / 8) + minute / 3
        for task, share in ((ship, 1), (charge, 0.8), (receipt, 1.6)):
            count = int(busy * share * chance.uniform(0.8, 1.2))
            app.enqueue_many(task.prepare(next(orders)) for _ in range(count))
        app.enqueue_many(page.prepare(n) for n in range({18: 900, 47: 500}.get(minute, 0)))
        timed = defaultdict(Timings)
        for queue, capacity in (("orders", 92), ("mail", 78), ("imports", 30)):
            consumers[queue].beat()
            claims = consumers[queue].claim(capacity + chance.randrange(-4, 4))
            outcomes = [outcome_of(claim, minute, chance) for claim in claims]
            consumers[queue].exchange(outcomes)
            for claim, outcome in zip(claims, outcomes, strict=True):
                (timings := Timings()).run.observe([outcome.microseconds])
                timings.wait.observe([] if claim.waited is None else [claim.waited * 1000])
                timed[claim.task].add(timings)
                if outcome[0] is Ending.DEAD and claim.lane:
                    app.enqueue_many(receipt.using(lane=claim.lane, queue=queue).prepare() for _ in range(2))
        app.store.timings.add(timed)
        watcher.check()
        advance(app, 60 if minute < 61 else 4)

    app.schedules.add("nightly-import", page.prepare(), "0 3 * * *", "Europe/Warsaw")
    with app.batch(id="spring-catalog", on_complete=receipt.prepare()):
        app.enqueue_many(receipt.prepare(n) for n in range(40))
    for consumer in consumers.values():
        consumer.beat()
        consumer.claim(8)


def outcome_of(claim, minute, chance):
    run = (claim.job_id, claim.token, int(RUN_SECONDS[claim.task] * chance.uniform(0.5, 1.5) * 1e6))
    luck = chance.random()
    if claim.task == "shop.ship" and luck < (0.6 if 30 < minute < 37 else 0.01):
        return Outcome(Ending.RETRY, *run, {"failure": TIMEOUT, "delay": 90_000})
    if minute > 50 and luck > 0.994 and claim.queue == "orders":
        return Outcome(Ending.DEAD, *run, {"failure": NO_ADDRESS if claim.lane else DECLINED, "hold": True})
    return Outcome(Ending.FINISH, *run, None, b"", len(claim.payload), DAY, DAY)


if __name__ == "__main__":
    with LocalRedis() as redis, chromium() as browser:
        app = App(redis.url)
        play_an_hour(app)
        with served(create_app(app, login=lambda environ: True)) as origin:
            page = browser.new_page(viewport={"width": 1240, "height": 1134}, device_scale_factor=1.5)
            page.goto(origin)
            page.screenshot(path=Path(__file__).parents[2] / "docs" / "overview.png")
