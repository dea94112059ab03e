"""Steps and waits that an async job starts together."""

import asyncio

import pytest

from lanework import Permanent, current
from tests.support.project import until


def test_an_error_beside_a_pending_wait_ends_the_job_even_through_a_slow_cleanup(flows, lanework):
    @flows.task
    def die():
        raise Permanent("no")

    @flows.task
    async def flow():
        try:
            await asyncio.gather(current().await_for("never"), current().acall("call", die.prepare()))
        finally:
            await asyncio.sleep(0.02)

    job = flow.enqueue()
    lanework.drain(raise_errors=False)
    assert (job.status(), job.info().error) == ("failed", "JobFailed")


def test_a_gather_that_returns_exceptions_goes_on_only_with_real_results(flows, lanework):
    double, seen = flows.task(name="double")(lambda n: 2 * n), []

    @flows.task
    async def flow():
        calls = (current().acall(f"call {n}", double.prepare(n)) for n in (1, 2))
        seen.append(await asyncio.gather(*calls, return_exceptions=True))

    flow.enqueue()
    lanework.drain()
    assert seen == [[2, 4]]


def test_a_wait_lets_the_step_beside_it_end(flows, lanework):
    double, steps = flows.task(name="double")(lambda n: 2 * n), []

    async def branch(n):
        async def act(key):
            steps.append(n)
            await asyncio.sleep(0.05 * n)

        await current().astep(f"step {n}", act, repeatable=False)
        return await current().acall(f"call {n}", double.prepare(n))

    @flows.task
    async def flow():
        return await asyncio.gather(branch(0), branch(1))

    job = flow.enqueue()
    assert [ran.task for ran in lanework.drain()] == [flow.name, "double", "double", flow.name]
    assert (job.result(0), sorted(steps)) == ([0, 2], [0, 1])


def test_a_wait_in_a_task_that_an_async_step_started_is_refused(flows, lanework):
    @flows.task
    async def flow():
        run = current()
        await run.astep("step", lambda key: asyncio.gather(run.asleep("nap", 1)), repeatable=True)

    flow.enqueue()
    with pytest.raises(Permanent, match="inside a step"):
        lanework.drain()


def test_the_first_of_two_signals_always_frees_a_job_that_cancels_the_other(project):
    tasks = project.define("""
        @app.task
        async def decide():
            waits = [asyncio.create_task(current().await_for(name)) for name in ("reject", "approve")]
            (first,), (other,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            other.cancel()
            return first.result()
    """)
    jobs = [tasks.decide.enqueue() for _ in range(20)]
    project.worker()
    until(lambda: all(len(job.info().waits) == 2 and job.status() == "scheduled" for job in jobs))
    tasks.app.signal("approve", "yes")
    assert [job.result(45) for job in jobs] == ["yes"] * 20
    assert not tasks.app.store.client.redis_py().keys("*reject*")
