"""`job.output`, and a batch's jobs and results."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest

from lanework import (
    App,
    Debounce,
    IdempotencyConflict,
    InvalidState,
    InvalidValue,
    JobFailed,
    JobNotFound,
    Permanent,
    ResultExpired,
    TooLarge,
    current,
)
from lanework.queues.admin.admin import Action
from tests.support.consumer import advance


@dataclass
class Image:
    name: str
    size: int = 0


@dataclass
class Album:
    cover: Image
    price: Decimal


class Order(pydantic.BaseModel):
    id: int


@pytest.fixture
def echo(flows):
    return flows.task(name="echo")(lambda value=None: value)


@pytest.fixture
def download(flows):
    @flows.task(name="download")
    def download(name: str) -> Image:
        return Image(name)

    return download


def test_outputs_arrive_anywhere_in_the_arguments_as_their_types(flows, lanework, download, echo):
    given = []

    @flows.task
    def order() -> Order:
        return Order(id=7)

    @flows.task
    async def collect(images: list[Image], album: Album, *more, order: Order, **named):
        given.extend([images, album, more, order, named])

    a, b, nothing = download.enqueue("a"), download.enqueue("b"), echo.enqueue()
    job = collect.enqueue(
        [a.output, Image("own"), a.output],
        Album(b.output, Decimal("1.50")),
        (1, {"deep": [b.output]}),
        order=order.enqueue().output,
        none=nothing.output,
    )
    (waiting,) = lanework.enqueued(collect)
    assert (job.status(), len(job.info().after), waiting.args[0][0]) == ("deferred", 4, a.output)
    lanework.drain()
    assert given == [
        [Image("a"), Image("own"), Image("a")],
        Album(Image("b"), Decimal("1.50")),
        ((1, {"deep": [Image("b")]}),),
        Order(id=7),
        {"none": None},
    ]


def test_a_task_known_by_name_and_a_chunked_one_take_outputs(flows, lanework, download):
    @flows.chunked(size=10, wait=0)
    def names(images: list[Image]):
        return [image.name for image in images]

    @flows.task(name="size", lane="size:{size}")
    def size(image: Image, size: int):
        return image.name, size

    lanework.use(flows)
    image = download.enqueue("a")
    lanework.drain()
    jobs = [names.enqueue(Image("own")), names.enqueue(image.output)]
    jobs.append(App().task_named("size").enqueue(image.output, 3))
    lanework.drain()
    assert ([job.result(0) for job in jobs], jobs[2].info().lane) == (["own", "a", ("a", 3)], "size:3")


def test_an_output_is_kept_past_its_ttl_for_a_reader_that_is_retried_or_dead(flows, lanework):
    short, seen = flows.task(name="short", result_ttl=1)(lambda: "kept"), []

    @flows.task
    def reader(value):
        seen.append(value)
        if len(seen) == 1:
            raise Permanent("not yet")

    parent = short.enqueue()
    job = reader.enqueue(parent.output)
    lanework.drain(raise_errors=False)
    lanework.advance(3600)
    job.retry()
    lanework.drain()
    lanework.advance(3600)
    assert seen == ["kept", "kept"]
    with pytest.raises(JobNotFound):
        parent.info()


def test_a_key_tells_the_outputs_of_two_jobs_apart(flows, echo):
    keyed = echo.using(idempotency_key="k")
    first, second = echo.enqueue(1), echo.enqueue(1)
    assert keyed.enqueue(first.output) == keyed.enqueue(first.output)
    with pytest.raises(IdempotencyConflict):
        keyed.enqueue(second.output)


def test_a_bad_output_is_refused_with_nothing_stored(flows, lanework, echo):
    erased = flows.task(name="erased", result_ttl=0)(lambda: 1)
    expired = flows.task(name="expired", result_ttl=1, idempotency_key="k")(lambda: 1).enqueue()
    gone, canceled = erased.enqueue(), echo.enqueue()
    canceled.cancel()
    lanework.drain()
    lanework.advance(3600)
    live = echo.enqueue()
    laned = flows.task(name="laned", lane="{value.id}")(lambda value: None)
    debounced = flows.task(name="debounced", debounce=Debounce(1))(lambda value: None)
    for error, words, enqueue in [
        (JobNotFound, "no such job", lambda: echo.enqueue([live.output, flows.job("nobody").output])),
        (InvalidState, "was canceled", lambda: echo.enqueue(canceled.output)),
        (InvalidValue, "result_ttl of 0", lambda: gone.output),
        (ResultExpired, "does not have", lambda: echo.enqueue(flows.job(gone.id).output)),
        (ResultExpired, "does not have", lambda: echo.enqueue(expired.output)),
        (InvalidValue, "not known yet", lambda: laned.enqueue(live.output)),
        (InvalidValue, r"takes no job\.output", lambda: debounced.enqueue(live.output)),
        (InvalidValue, "of type object", lambda: echo.enqueue([live.output, object()])),
        (InvalidValue, r"Pass job\.output", lambda: echo.enqueue(live)),
        (InvalidValue, "only in the arguments", lambda: flows.signal("s", live.output)),
        (InvalidValue, "schedule", lambda: flows.schedules.add("s", echo.prepare(live.output), 60)),
        (TooLarge, "at most 1,000", lambda: echo.enqueue([flows.job(f"j{n}").output for n in range(1001)])),
    ]:
        with pytest.raises(error, match=words):
            enqueue()
    assert [each.job for each in lanework.enqueued()] == [live]


@pytest.mark.parametrize("use", [str, bool, len, list, hash, "{}".format, lambda x: x[0], lambda x: x.url])
def test_an_output_is_no_value_yet(echo, use):
    with pytest.raises((InvalidValue, AttributeError), match="has no value until"):
        use(echo.enqueue().output)


def test_a_job_whose_input_was_deleted_dies_and_says_so(flows, lanework, echo):
    parent = echo.enqueue(1)
    job = echo.enqueue(parent.output)
    lanework.run_one()
    flows.store.admin.change_jobs(Action.FORGET, [parent.id])
    lanework.drain(raise_errors=False)
    assert (job.status(), parent.id in job.info().message) == ("failed", True)


def test_a_batch_gives_its_jobs_and_results_in_enqueue_order(flows, lanework, download):
    @flows.task
    def names():
        return [image.name for image in flows.batch(id=current().batch_id).results()]

    earlier = download.using(idempotency_key="k").enqueue("earlier")
    lanework.drain()
    with flows.batch(on_complete=names.prepare(), keep_results=True) as batch:
        jobs = flows.enqueue_many(download.using(priority=n % 3).prepare(str(n)) for n in range(205))
        for _ in range(2):
            download.using(idempotency_key="k").enqueue("earlier")
    assert list(batch.jobs()) == [*jobs, earlier]
    with pytest.raises(TimeoutError):
        next(batch.results(timeout=0))
    lanework.drain()
    assert batch.callback().result(0) == [*map(str, range(205)), "earlier"]

    async def read():
        return [job async for job in batch.ajobs()], [image async for image in batch.aresults()]

    assert asyncio.run(read()) == (list(batch.jobs()), list(batch.results()))


def test_a_job_of_a_batch_that_has_no_result_raises_or_is_given(flows, lanework, echo):
    @flows.task
    def broken():
        raise Permanent("no")

    with flows.batch(on_complete=echo.prepare(), keep_results=True, on_dead="continue") as batch:
        echo.enqueue(1)
        dead, canceled = broken.enqueue(), echo.enqueue(2)
        echo.enqueue(3)
    canceled.cancel()
    lanework.drain(raise_errors=False)
    results = batch.results()
    assert next(results) == 1
    with pytest.raises(JobFailed, match=dead.id):
        next(results)
    given = [getattr(each, "job_id", each) for each in batch.results(return_exceptions=True)]
    assert given == [1, dead.id, canceled.id, 3]


def test_other_batches_list_no_jobs(flows, echo):
    with flows.batch() as batch:
        echo.enqueue()
    with pytest.raises(InvalidState, match="keep_results=True"):
        list(batch.jobs())
    with pytest.raises(JobNotFound):
        list(flows.batch(id="nothing").results())


def test_a_fan_in_of_a_thousand_results_works_while_the_history_is_full(project):
    tasks = project.define("""
        app.history_budget = 100_000

        @app.task
        def part(n): return [n, "x" * 5000]

        @app.task
        def total(parts): return sum(n for n, _ in parts)

        @app.task
        def of_batch(): return total(app.batch(id=current().batch_id).results())
    """)
    app = tasks.app
    parts = app.enqueue_many(tasks.part.prepare(n) for n in range(1000))
    by_outputs = tasks.total.using(queue="last").enqueue([part.output for part in parts])
    with app.batch(on_complete=tasks.of_batch.using(queue="last").prepare(), keep_results=True) as batch:
        app.enqueue_many(tasks.part.prepare(n) for n in range(1000))
    others = app.enqueue_many(tasks.part.prepare(n) for n in range(1000))
    project.burst("default")
    advance(app, 300)
    assert len(app.store.jobs.infos([job.id for job in others])) < 100
    project.worker("last")
    assert (by_outputs.result(45), batch.callback().result(45)) == (499_500, 499_500)
