"""`run.call`, and the order that is shipped or refunded."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest

from lanework import Failure, InvalidState, JobFailed, Permanent, ResultExpired, current
from lanework.queues.admin.admin import Action, Change
from lanework.queues.admin.selection import Criteria
from lanework.queues.connection.keys import Key
from tests.support.consumer import sweep
from tests.support.project import reaches


@dataclass
class Label:
    code: str


def caller_of(app, prepare, name="caller", **options):
    return app.task(name=name, **options)(lambda: current().call("call", prepare()))


def called_by(job):
    return job._app.job(job.steps()[0].called)


@pytest.fixture
def waiter(flows):
    return flows.task(name="waiter")(lambda: current().wait_for("go"))


@pytest.mark.parametrize("can_ship", [True, False])
@pytest.mark.parametrize("signaled", ["before the job", "during the wait", "never"])
def test_an_order_crashed_at_every_point_is_charged_once_and_shipped_or_refunded_once(
    flows, lanework, can_ship, signaled
):
    effects = {}

    def effect(name):
        """As a remote service that knows each request by its key."""
        return lanework.side_effect(lambda key: effects.setdefault(key, name))

    @flows.task
    def refund(failure: Failure):
        assert failure.steps["charge"] == "charged"
        current().step("refund", effect("refunded"), repeatable=True)

    @flows.task
    def buy_label(order_id: int, address: str):
        if not (can_ship or "refunded" in effects.values()):  # A later retry would succeed.
            raise Permanent("no carrier")
        return current().step("ship", effect("shipped"), repeatable=True)

    @flows.task(lane="order:{order_id}", on_failure=refund)
    def fulfil(order_id: int):
        run = current()
        run.step("charge", effect("charged"), repeatable=True)
        address = run.wait_for(f"address:{order_id}", timeout=timedelta(days=3))
        run.sleep("cool-off", timedelta(hours=1))
        return run.call("label", buy_label.prepare(order_id, address))

    points = []
    for crash in lanework.crashes():
        effects.clear()
        if signaled == "before the job":
            lanework.signal("address:7", "1 Main Street")
        job = fulfil.enqueue(7)
        lanework.drain(raise_errors=False)
        if signaled != "never":
            lanework.signal("address:7", "1 Main Street")
        lanework.drain(raise_errors=False, fast_forward=True)
        assert Change.DONE not in flows.store.selections.change_all(Action.RETRY, Criteria())
        lanework.drain(raise_errors=False, fast_forward=True)
        ships = can_ship and signaled != "never"
        assert list(effects.values()) == ["charged", "shipped" if ships else "refunded"]
        assert (job.status(), sweep(flows.store)) == ("finished" if ships else "failed", [])
        points.append(crash.where or "")
    names = ["address:7"] if signaled == "never" else ["address:7", "cool-off", "label"]
    assert all(any(f"its wait at {name!r}" in point for point in points) for name in names)


def test_a_call_gives_a_typed_result_whatever_its_ttl_and_frees_the_queue(flows, lanework):
    flows.queue("default", concurrency=1)
    made = []

    @flows.task(result_ttl=0)
    def label() -> Label:
        made.append(current().correlation_id)
        return Label("a")

    job = (
        flows.task(name="flow")(lambda: current().call("a", label.prepare()).code)
        .using(correlation_id="c")
        .enqueue()
    )
    lanework.drain()
    assert (job.result(0), made) == ("a", ["c"])


def test_a_failed_call_stays_failed_until_an_operator_has_it_redone(flows, lanework):
    outcomes = [Permanent("no"), None]

    @flows.task
    def work():
        if error := outcomes.pop(0):
            raise error
        return "done"

    job = caller_of(flows, work.prepare).enqueue()
    lanework.drain(raise_errors=False)
    dead = called_by(job)
    assert (job.info().error, job.info().failures, dead.info().handled_by) == ("JobFailed", 1, job.id)
    job.retry()
    with pytest.raises(JobFailed, match="Permanent: no") as raised:
        lanework.drain()
    job.redo_step("call")
    job.retry()
    lanework.drain()
    assert (raised.value.job_id, job.result(0), dead.status()) == (dead.id, "done", "failed")


def test_a_cancel_goes_down_a_chain_of_calls_and_a_callers_hears_of_one_below(flows, lanework):
    @flows.task
    def down(levels):
        return current().call("down", down.prepare(levels - 1)) if levels else current().wait_for("never")

    top = down.enqueue(120)
    jobs = [ran.job for ran in lanework.drain()]
    assert jobs[1].cancel()
    lanework.drain(raise_errors=False)
    assert ({job.status() for job in jobs[1:]}, "was canceled" in top.info().message) == ({"canceled"}, True)


def test_callers_share_a_job_by_its_key_and_one_does_not_cancel_it_for_the_other(flows, lanework, waiter):
    task = caller_of(flows, waiter.using(idempotency_key="k").prepare)
    first, second = task.enqueue(), task.enqueue()
    lanework.drain()
    assert (called_by(first) == called_by(second), first.cancel()) == (True, True)
    flows.signal("go", 5)
    lanework.drain()
    late = task.enqueue()
    lanework.drain()
    assert (second.result(0), late.result(0)) == (5, 5)


@pytest.mark.parametrize("way", ["own lane", "caller's lane", "crossed lanes", "own key", "parent", "batch"])
def test_a_call_that_could_never_end_is_refused(flows, lanework, way):
    leaf = flows.task(name="leaf")(lambda: None)
    into = {lane: caller_of(flows, leaf.using(lane=lane).prepare, f"into-{lane}") for lane in "ab"}
    if way == "own lane":
        into["a"].using(lane="a").enqueue()
    elif way == "caller's lane":
        caller_of(flows, into["a"].prepare, lane="a").enqueue()
    elif way == "crossed lanes":
        into["b"].using(lane="a").enqueue()
        into["a"].using(lane="b").enqueue()
    elif way == "own key":
        (task := caller_of(flows, lambda: task.prepare(), idempotency_key="k")).enqueue()
    elif way == "parent":
        caller_of(flows, lambda: leaf.using(after=current().job_id).prepare()).enqueue()
    else:
        with flows.batch(on_complete=leaf.prepare()) as batch:
            caller_of(flows, lambda: leaf.using(after=batch.callback()).prepare()).enqueue()
    with pytest.raises(InvalidState, match="could never end") as raised:
        lanework.drain()
    assert "which is now failed" in raised.value.__notes__[0]
    assert len(lanework.enqueued(leaf)) == (way in ("crossed lanes", "batch"))


def test_a_caller_whose_job_was_deleted_is_told_by_the_sweep(flows, lanework, waiter):
    job = caller_of(flows, waiter.prepare).enqueue()
    lanework.drain()
    flows.store.client.call("DEL", Key.job.under("rq:", called_by(job).id))
    assert any("which had ended" in repair for repair in sweep(flows.store))
    with pytest.raises(ResultExpired, match="It may have run"):
        lanework.drain()


def test_gathered_calls_work_under_the_fixture(flows, lanework):
    double = flows.task(name="double")(lambda n: 2 * n)

    @flows.task
    async def flow():
        return await asyncio.gather(*(current().acall(f"call {n}", double.prepare(n)) for n in range(3)))

    job = flow.enqueue()
    lanework.drain()
    assert job.result(0) == [0, 2, 4]


@pytest.mark.parametrize("together", ["gather", "group"])
def test_calls_that_are_awaited_together_run_side_by_side(project, together):
    tasks = project.define("""
        @app.task
        def part(n):
            record("began")
            wait_for("end")
            return n

        def calls():
            return [current().acall(f"part {n}", part.prepare(n)) for n in range(4)]

        @app.task
        async def gather():
            return await asyncio.gather(*calls())

        @app.task
        async def group():
            async with asyncio.TaskGroup() as group:
                parts = [group.create_task(call) for call in calls()]
            return [each.result() for each in parts]
    """)
    job = getattr(tasks, together).enqueue()
    project.worker()
    project.saw("began", times=4)
    project.allow("end")
    assert (job.result(45), len(project.events()), job.info().failures) == ([0, 1, 2, 3], 4, 0)


def test_a_cancel_stops_the_called_job_while_it_runs(project):
    tasks = project.define("""
        @app.task
        async def long():
            record(current().job_id)
            await asyncio.sleep(600)

        @app.task
        def flow():
            current().call("long", long.prepare())
    """)
    job = tasks.flow.enqueue()
    project.worker().says("waiting")
    called = called_by(job)
    project.saw(called.id)
    assert job.cancel()
    reaches(called, "canceled")


@pytest.mark.parametrize("place", ["loose", "in a batch", "in a step", "before a checkpoint", "last"])
def test_an_enqueue_that_each_waking_would_repeat_is_refused(flows, lanework, place):
    mails = []
    mail = flows.task(name="mail", idempotency_key="welcome")(lambda: mails.append(1))

    @flows.task
    def flow():
        run = current()
        if place == "loose" or (place == "before a checkpoint" and not run.cursor):
            mail.enqueue()
        if place == "before a checkpoint":
            run.checkpoint("mailed")
        if place == "in a batch":
            with flows.batch():
                mail.enqueue()
        if place == "in a step":
            run.step("mail", lambda key: mail.enqueue().id, repeatable=True)
        run.sleep("days", timedelta(days=3))
        if place == "last":
            mail.enqueue()

    job = flow.enqueue()
    runs = lanework.drain(fast_forward=True, raise_errors=False)
    is_refused = place in ("loose", "in a batch")
    assert (job.status(), mails) == ("failed" if is_refused else "finished", [1])
    assert ("enqueued mail before the wait 'days'" in str(runs[0].error)) == is_refused
