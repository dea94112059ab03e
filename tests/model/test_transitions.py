"""Random sequences of every transition against the real scripts, each of which is run twice."""

import sys
from collections import Counter

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from lanework import App, IdempotencyConflict, InvalidState, QueueClosed
from lanework.queues.admin.admin import Action
from lanework.queues.claims.values import Ending, LeaseLost, Outcome, RunFailure
from lanework.queues.connection.keys import Key
from lanework.values.encoding import codec
from tests.chaos.run import stray_keys
from tests.model.model import ENDED, KEEP, KEEP_KEY, SLOTS, Job, Model
from tests.model.settings import seeded_settings
from tests.support.consumer import Consumer, advance, sweep

QUEUES, TASKS = ("default", "other"), ("plain", "limited")
one_of = st.sampled_from
lanes, waits, picks = one_of(("a", "a", "b", None)), one_of((100, 200)), st.integers(0, 50)


def pick(items, number):
    return items[number % len(items)]


def repeating(run):
    """As when the first reply is lost."""

    def twice(*args, **options):
        run(*args, **options)
        return run(*args, **options)

    return twice


class Transitions(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.app = app = App(url, lease=10**6)
        self.client, self.model = app.store.client, Model()
        self.client.call("FLUSHALL")
        self.client.run = repeating(self.client.run)
        app.task(name="plain")(lambda argument: None)
        app.task(name="limited", limits=[app.limit("slots", concurrency=SLOTS)])(lambda argument: None)
        self.consumers = [Consumer(app, QUEUES), Consumer(app, QUEUES)]
        self.runs = []  # every (consumer, claim) there has been, so most are stale

    def live_runs(self):
        return [run for run in self.runs if self.model.jobs[run[1].job_id].token == run[1].token]

    def some_run(self, number, stale):
        consumer, claim = pick((not stale and self.live_runs()) or self.runs, number)
        job = self.model.jobs[claim.job_id]
        return consumer, claim, job, job.token == claim.token

    @rule(
        task=one_of(TASKS),
        queue=one_of(QUEUES),
        lane=lanes,
        key=one_of((None, None, "k", "l")),
        argument=one_of((0, 0, 1)),
        delay=one_of((0, 0, 100, 200)),
        priority=one_of((0, 0, 1, -1)),
        tenant=one_of((None, None, "x", "y")),
    )
    def enqueue(self, task, queue, lane, key, argument, delay, priority, tenant):
        sender = self.app.tasks[task].using(queue=queue, lane=lane, idempotency_key=key, delay=delay or None)
        sender = sender.using(priority=priority, tenant=tenant)
        owner = self.model.owner(task, key)
        if owner and owner.argument == argument:
            handle = sender.enqueue(argument)
            assert (handle.id, handle.duplicate) == (owner.id, True)
        elif owner or queue in self.model.closed:
            with pytest.raises(IdempotencyConflict if owner else QueueClosed):
                sender.enqueue(argument)
        else:
            handle = sender.enqueue(argument)
            assert not handle.duplicate
            self.model.accept(Job(handle.id, task, queue, lane, key, argument), delay)

    @rule(lane=lanes, count=one_of((2, 19)))
    def enqueue_many(self, lane, count):
        prepared = self.app.tasks["plain"].using(lane=lane).prepare(0)
        for handle in self.app.enqueue_many([prepared] * count):
            self.model.accept(Job(handle.id, "plain", "default", lane))

    @rule(lane=lanes, numbers=st.lists(picks, min_size=1, max_size=2))
    def enqueue_after(self, lane, numbers):
        if waited_for := [job for job in self.model.jobs.values() if job.phase not in ENDED]:
            parents = [pick(waited_for, number) for number in numbers]
            after = [self.app.job(parent.id) for parent in parents]
            handle = self.app.tasks["plain"].using(lane=lane, after=after).enqueue(0)
            self.model.accept(Job(handle.id, "plain", "default", lane, parents=parents))

    @rule(members=st.lists(lanes, max_size=3))
    def enqueue_batch(self, members):
        task = self.app.tasks["plain"]
        with self.app.batch(on_complete=task.prepare(0)) as batch:
            jobs = [Job(task.using(lane=lane).enqueue(0).id, "plain", "default", lane) for lane in members]
        self.model.accept_batch(Job(batch.callback().id, "plain", "default"), jobs)

    @rule(number=picks, threads=one_of((1, 3)))
    def claim(self, number, threads):
        consumer = pick(self.consumers, number)
        self.take(consumer, consumer.claim(threads), threads)

    def take(self, consumer, claimed, threads):
        ready, at_once = self.model.claimable()
        assert len(claimed) == min(threads, at_once)
        for claim in sorted(claimed, key=lambda claim: list(self.model.jobs).index(claim.job_id)):
            job = self.model.jobs[claim.job_id]
            assert job in ready
            assert (claim.lane, claim.metadata.failures, claim.metadata.cursor) == (
                job.lane,
                job.failures,
                job.cursor,
            )
            job.phase, job.token = "running", claim.token
            self.runs.append((consumer, claim))
        assert sum(job.task == "limited" for job in self.model.having("running")) <= SLOTS

    @precondition(lambda self: self.runs)
    @rule(
        number=picks,
        stale=one_of((False, False, True)),
        ending=one_of((Ending.FINISH, Ending.DEAD, *Ending)),
        delay=waits,
        flag=st.booleans(),
        threads=one_of((2, 0)),
    )
    def acknowledge(self, number, stale, ending, delay, flag, threads):
        consumer, claim, job, is_held = self.some_run(number, stale)
        leave_lane = flag and ending is Ending.SNOOZE
        how = {"failure": RunFailure("Boom", "it broke"), "delay": delay * 1000, "spent": True}
        how |= {"hold": not flag, "leave_lane": leave_lane}
        outcome = Outcome(ending, job.id, claim.token, 1, how, b"", 0, KEEP * 1000, KEEP_KEY * 1000)
        if ending is Ending.FINISH:
            outcome = outcome._replace(task=claim.task, lane=claim.lane)
        if consumer not in self.consumers:
            with pytest.raises(LeaseLost):
                consumer.exchange([outcome], threads)
            return
        if is_held:
            self.model.acknowledge(job, ending, delay=delay, hold=not flag, leave_lane=leave_lane)
        self.take(consumer, consumer.exchange([outcome], threads).claims, threads)

    @precondition(lambda self: self.runs)
    @rule(number=picks, stale=st.booleans())
    def requeue_for_a_stuck_child(self, number, stale):
        consumer, claim, job, is_held = self.some_run(number, stale)
        self.app.store.claims.recover(
            consumer.name, [Outcome(Ending.REQUEUE, job.id, claim.token)], close=False
        )
        if is_held:
            self.model.acknowledge(job, "requeue")

    @rule(number=picks, lease_expires=st.booleans())
    def lose_a_consumer(self, number, lease_expires):
        consumer = pick(self.consumers, number)
        if lease_expires:
            self.client.call("ZADD", Key.leases.under(self.client.prefix), "XX", 0, consumer.name)
            advance(self.app, 0, reclaim=True)
            self.model.advance(0)
        else:
            self.app.store.claims.recover(consumer.name, [], close=True)
        for owner, claim in self.live_runs():
            if owner is consumer:
                self.model.acknowledge(self.model.jobs[claim.job_id], "requeue")
        self.consumers[self.consumers.index(consumer)] = Consumer(self.app, QUEUES)

    @precondition(lambda self: self.runs)
    @rule(number=picks, stale=st.booleans(), action=one_of(("begin", "record", "abandon", "checkpoint")))
    def write_a_step(self, number, stale, action):
        _, claim, job, is_held = self.some_run(number, stale)
        args = {"record": ("step", b"result"), "checkpoint": (b"%d" % (number % 2),)}.get(action, ("step",))
        if not is_held:
            with pytest.raises(LeaseLost):
                self.app.store.steps.write(claim, action, *args)
            return
        found, before = self.app.store.steps.write(claim, action, *args), job.steps.get("step")
        if action == "begin":
            assert (found is None) == (before in (None, claim.token))
            job.steps.setdefault("step", claim.token)
        elif action == "record":
            job.steps["step"] = "done"
        elif action == "abandon" and before == claim.token:
            del job.steps["step"]
        elif action == "checkpoint" and job.cursor != args[0]:
            job.cursor, job.failures = args[0], 0
        assert {step.name: step.done for step in self.app.job(job.id).steps()} == {
            name: mark == "done" for name, mark in job.steps.items()
        }

    @precondition(lambda self: self.model.having("dead"))
    @rule(number=picks, done=st.booleans())
    def override_a_step(self, number, done):
        job = pick(self.model.having("dead"), number)
        if done:
            self.app.store.admin.override_step(job.id, "step", codec.encode(1, "the result"))
            job.steps["step"] = "done"
        elif job.steps.pop("step", None):
            self.app.store.admin.override_step(job.id, "step", None)
        else:
            with pytest.raises(InvalidState):
                self.app.store.admin.override_step(job.id, "step", None)

    @precondition(lambda self: self.model.jobs)
    @rule(
        number=picks,
        action=one_of([a for a in Action if a is not Action.FORGET]),
        apt=one_of((True, True, False)),
    )
    def change_jobs(self, number, action, apt):
        model = self.model
        phases = {Action.CANCEL: ("ready", "lane", "after", "delayed", "backoff", "running", "dead")}
        fitting = model.having(*phases.get(action, ("backoff",) if action is Action.WAKE else ("dead",)))
        job = pick((apt and fitting) or list(model.jobs.values()), number)
        assert (self.app.store.admin.change_jobs(action, [job.id]) == ["done"]) == (job in fitting)
        if job not in fitting:
            return
        if action is Action.RETRY:
            model.retry_dead_letter(job)
        elif action is Action.WAKE:
            job.phase = "ready"
        elif job.phase == "running":
            job.canceling = True
        else:
            model.cancel(job)

    @precondition(lambda self: self.model.jobs)
    @rule(number=picks)
    def forget(self, number):
        job = pick(list(self.model.jobs.values()), number)
        self.app.store.admin.change_jobs(Action.FORGET, [job.id])
        job.forgotten |= job.phase in ENDED

    @rule(name=one_of((*QUEUES, *TASKS)))
    def pause_or_resume(self, name):
        admin = self.app.store.admin
        switch = admin.switch_queue if name in QUEUES else admin.switch_task
        switch("resume" if name in self.model.paused else "pause", name)
        self.model.paused ^= {name}

    @rule()
    def close_or_open(self):
        self.app.store.admin.switch_queue("open" if self.model.closed else "close", "other")
        self.model.closed ^= {"other"}

    @rule(seconds=waits)
    def let_time_pass(self, seconds):
        advance(self.app, seconds)
        self.model.advance(seconds)
        sweep(self.app.store)
        assert not self.counts()["repaired"]

    def counts(self):
        fields, counts = self.client.call("HGETALL", Key.counts.under(self.client.prefix)), Counter()
        for name, count in zip(fields[::2], fields[1::2], strict=True):
            counts[name.decode().partition("\n")[0]] += int(count)
        return counts

    @invariant()
    def redis_agrees_with_the_model(self):
        model = self.model
        infos = self.app.store.jobs.infos(list(model.jobs))
        assert {info.id: info.phase.replace("parked", "ready") for info in infos} == {
            job.id: job.phase for job in model.jobs.values() if not job.forgotten
        }
        counts = self.counts()
        assert +Counter({name: counts[name] for name in ("accepted", "dead", *ENDED)}) == model.counts
        for state in self.app.store.queues.states(QUEUES):
            phases = Counter(job.phase for job in model.jobs.values() if job.queue == state.name)
            held = [lane[1:] for lane in model.lanes.values() if lane and lane[0].phase == "dead"]
            assert state.ready + state.deferred == phases["ready"] + phases["lane"] + phases["after"]
            assert state.scheduled == phases["delayed"] + phases["backoff"]
            assert (state.running, state.dead) == (phases["running"], phases["dead"])
            assert state.blocked == sum(job.queue == state.name for lane in held for job in lane)

    def finish_everything(self):
        model = self.model
        for name in sorted(model.paused):
            self.pause_or_resume(name)
        while any(job.phase not in ENDED for job in model.jobs.values()):
            self.let_time_pass(200)
            while model.having("dead"):
                self.change_jobs(0, Action.RETRY, True)
            self.claim(0, 3)
            assert self.live_runs() or model.having("delayed", "backoff")
            while self.live_runs():
                self.acknowledge(0, False, Ending.FINISH, 0, False, 3)

    def teardown(self):
        try:
            if not sys.exception():
                self.finish_everything()
                self.redis_agrees_with_the_model()
                assert not stray_keys(self.app)
        finally:
            self.client.close()


def test_the_scripts_do_what_the_model_does_though_each_is_run_twice(app):
    run_state_machine_as_test(
        lambda: Transitions(app.store.client.url),
        settings=seeded_settings(25),
    )
