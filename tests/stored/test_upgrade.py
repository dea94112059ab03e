"""Going from format 1 to format 2, while a worker of format 1 may still run."""

import json

import pytest

from lanework import Unavailable
from lanework.queues import scripts
from tests.stored import dump, tasks
from tests.stored.make import send_as_outbox
from tests.support.holder import Holder


@pytest.fixture
def stored(app, redis):
    """The dump at the moment when it was made, so its worker's lease has not ended."""
    stored = json.loads(dump.path_of(1).read_text())
    dump.write(redis, stored["keys"])
    dump.set_clock(redis, stored["made_at"])
    tasks.app.use_url(app.link.url)
    yield stored
    tasks.app.use_url(None)


def stored_format(redis):
    return int(redis.hget("rq:lw:settings", "format"))


def test_producers_work_beside_an_old_worker_and_write_nothing_that_it_would_misread(redis, stored):
    with tasks.app.batch(on_complete=tasks.report.prepare()), tasks.app.lock("a"):
        head, follower = (tasks.note.using(lane="new").enqueue(label) for label in "ab")
    assert (head.info().phase, follower.info().phase, stored_format(redis)) == ("ready", "lane", 1)
    assert not redis.exists("rq:lw:unjoined", "rq:lw:records")


@pytest.mark.parametrize(
    "call",
    [
        lambda: Holder(tasks.app).beat(),
        lambda: send_as_outbox(tasks.note.prepare("row"), "row-1"),
        lambda: tasks.note.enqueue("canceled").cancel(),
    ],
)
def test_whatever_needs_the_new_format_waits_until_the_old_workers_have_gone(app, redis, stored, call):
    with pytest.raises(Unavailable, match=r"earlier release.*Stop them"):
        call()
    assert stored_format(redis) == 1
    dump.set_clock(redis, scripts.run(app.link, "read_clock") + 31_000)
    call()
    assert stored_format(redis) == 2
