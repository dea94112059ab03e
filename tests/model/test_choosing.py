"""Random use of priorities, tenants, debounce, chunks and a breaker together. Each script is run twice."""

import sys
from collections import Counter, defaultdict

from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from lanework import App, Breaker, Debounce, Permanent
from lanework.queues.chunks.items import items_of
from lanework.queues.claims.values import Ending, Outcome, RunFailure
from lanework.values.encoding import codec
from lanework.workers import chunks, retry_policy
from tests.chaos.run import stray_keys
from tests.model.settings import seeded_settings
from tests.model.test_transitions import one_of, pick, picks, repeating
from tests.support.consumer import DAY, Consumer, advance, sweep

QUEUES, SLOTS, SIZE = ("default", "other"), 2, 4
FAILURE = RunFailure("Boom", "it broke")
ENDED = ("finished", "canceled")
options = st.fixed_dictionaries(
    {
        "priority": one_of((0, 0, 1, -1)),
        "tenant": one_of((None, None, "x", "y")),
        "queue": one_of(("default", "default", "other")),
    }
)


class Choosing(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.app = app = App(url, lease=10**6)
        app.store.client.call("FLUSHALL")
        app.store.client.run = repeating(app.store.client.run)
        limits = [app.limit("api", concurrency=SLOTS, breaker=Breaker(failures=2, cooldown=50))]
        app.task(name="plain")(lambda number: None)
        app.task(name="limited", limits=limits)(lambda number: None)
        app.task(name="index", debounce=Debounce(5, key="{doc}", max_wait=20), limits=limits)(
            lambda number, doc: None
        )
        app.chunked(name="load", size=SIZE, wait=10, limits=limits)(lambda items: None)
        self.consumer, self.running = Consumer(app, QUEUES), []
        self.handles, self.cancelable, self.numbers = [], [], 0
        self.lanes = defaultdict(list)  # the ids that have yet to end, in order
        self.last_edit, self.last_indexed = {}, {}
        self.finished, self.failures, self.passed_over = Counter(), Counter(), Counter()

    @rule(
        task=one_of(("plain", "limited", "load", "load")),
        lane=one_of((None, "a", "b")),
        count=one_of((1, 3, 18)),
        options=options,
    )
    def enqueue(self, task, lane, count, options):
        for job in self.app.enqueue_many(
            [self.app.tasks[task].using(lane=lane, **options).prepare(0)] * count
        ):
            self.handles.append(job)
            self.lanes[lane].append(job.id)
            self.cancelable.append(job)

    @rule(doc=one_of("de"), options=options)
    def edit(self, doc, options):
        self.numbers = self.last_edit[doc] = self.numbers + 1
        lane = "own" if doc == "e" else None
        self.handles.append(self.app.tasks["index"].using(lane=lane, **options).enqueue(self.numbers, doc))

    @rule(threads=one_of((1, 1, 3)))
    def claim(self, threads):
        for _ in range(threads):
            waiting = self.app.store.jobs.infos([job.id for job in self.handles])
            for claim in self.consumer.claim(1):
                self.check_priority(claim, waiting)
                self.check_can_run(claim)
                self.running.append(claim)

    def check_priority(self, claim, waiting):
        """Nothing holds a ready job of `plain` back, so only the oldest job may pass it, now and then."""
        priority = self.app.job(claim.job_id).info().priority
        rivals = [
            each for each in waiting if (each.task, each.queue, each.phase) == ("plain", claim.queue, "ready")
        ]
        self.passed_over[claim.queue] += 1
        if any(each.priority > priority for each in rivals):
            assert self.passed_over.pop(claim.queue) >= 20

    def check_can_run(self, claim):
        others = self.running
        if claim.task != "plain":
            assert sum(each.task != "plain" for each in others) < SLOTS
        if claim.task == "index":
            assert doc_of(claim) not in [doc_of(each) for each in others if each.task == "index"]
            return
        jobs = jobs_of(claim)
        assert len(jobs) <= (SIZE if claim.task == "load" else 1)
        assert [job.metadata.failures for job in jobs] == [self.failures[job.job_id] for job in jobs]
        for lane in {job.lane for job in jobs} - {None}:
            ids = [job.job_id for job in jobs if job.lane == lane]
            assert ids == self.lanes[lane][: len(ids)]
            assert not any(job.lane == lane for each in others for job in jobs_of(each))

    @precondition(lambda self: self.running)
    @rule(number=picks, values=st.lists(one_of((None, None, ValueError(), Permanent("no"))), min_size=SIZE))
    def finish(self, number, values):
        claim = self.running.pop(number % len(self.running))
        jobs, details = jobs_of(claim), None
        endings = [Ending.FINISH]
        if claim.metadata.chunk:
            policy = self.app.tasks["load"].policy
            details = chunks.details_of(jobs, policy, values[: len(jobs)], lambda *_: (b"", None))
            endings = [Ending.FINISH if each == b"" else each[0] for each in details["items"]]
        self.consumer.exchange(
            [Outcome(Ending.FINISH, claim.job_id, claim.token, 1, details, b"", 0, DAY, DAY)]
        )
        for job, ending in zip(jobs, endings, strict=True):
            self.failures[job.job_id] += ending in (Ending.RETRY, Ending.DEAD)
            if ending is Ending.FINISH and claim.task == "index":
                self.last_indexed[doc_of(claim)] = codec.decode_call(claim.payload).args[0]
            elif ending is Ending.FINISH:
                self.finished[job.job_id] += 1
                self.lanes[job.lane].remove(job.job_id)

    @precondition(lambda self: self.running)
    @rule(
        number=picks, ending=one_of((Ending.RETRY, Ending.DEAD, Ending.SNOOZE, Ending.REQUEUE, Ending.CRASH))
    )
    def fail(self, number, ending):
        claim = self.running.pop(number % len(self.running))
        details = {"failure": FAILURE, "delay": 30_000, "hold": True, "spent": True}
        self.consumer.exchange([retry_policy.outcome(claim, ending, 1, details)])
        if ending in (Ending.RETRY, Ending.DEAD) and claim.metadata.chunk <= 1:
            self.failures[claim.job_id] += 1

    @rule()
    def lose_the_worker(self):
        self.app.store.claims.recover(self.consumer.name, [], close=True)
        self.consumer, self.running = Consumer(self.app, QUEUES), []

    @precondition(lambda self: self.cancelable)
    @rule(number=picks)
    def cancel_a_waiting_job(self, number):
        info = pick(self.cancelable, number).info()
        if info.status not in (*ENDED, "started"):
            assert self.app.job(info.id).cancel()
            self.lanes[info.lane].remove(info.id)

    @rule()
    def retry_dead_letters(self):
        for info in self.app.store.jobs.infos(list({job.id: 0 for job in self.handles})):
            if info.phase == "dead":
                self.app.job(info.id).retry()
                del self.failures[info.id]

    @rule(seconds=one_of((3, 60)))
    def let_time_pass(self, seconds):
        advance(self.app, seconds)

    @invariant()
    def the_data_is_consistent(self):
        sweep(self.app.store)
        assert not self.app.store.client.call("HEXISTS", "rq:lw:counts", "repaired\n\n")
        assert not any(account.balance for account in self.app.store.audit.accounts())

    def finish_everything(self):
        for _ in range(300):
            self.running += self.consumer.claim()
            if not self.running and all(job.status() in ENDED for job in self.handles):
                return
            if not self.running:
                self.retry_dead_letters()
                self.let_time_pass(60)
            while self.running:
                self.finish(0, [None] * SIZE)
        raise AssertionError("Some jobs never ran.")

    def teardown(self):
        try:
            if not sys.exception():
                self.finish_everything()
                assert self.last_indexed == self.last_edit
                assert set(self.finished.values()) <= {1} and not any(self.lanes.values())
                assert not stray_keys(self.app)
        finally:
            self.app.store.client.close()


def jobs_of(claim):
    return items_of(claim) if claim.metadata.chunk else [claim]


def doc_of(claim):
    return codec.decode_call(claim.payload).args[1]


def test_every_job_runs_in_its_turn_and_every_last_edit_is_indexed(app):
    run_state_machine_as_test(
        lambda: Choosing(app.store.client.url),
        settings=seeded_settings(15),
    )
