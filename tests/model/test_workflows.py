"""Random workflows among crashes, signals and cancels, run by the fixture. Each script is run twice."""

import sys
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from lanework import App, Failure, InvalidState, Permanent, SignalTimeout, current
from lanework.testing.harness import Crash, Harness
from lanework.testing.sandbox import Sandbox
from tests.chaos.run import stray_keys
from tests.model.settings import seeded_settings
from tests.model.test_transitions import one_of, pick, picks
from tests.support.consumer import sweep

SLEEP, TIMEOUT = 100, 300
ENDED = ("finished", "canceled")
ACTIONS = ("step", "sleep", "signal a", "signal b", "call", "nested call", "failing call", "die")


def with_echo(run):
    """As when a call that was given up on arrives after its repeat."""

    def twice(*args, **options):
        reply = run(*args, **options)
        run(*args, **options)
        return reply

    return twice


@dataclass
class Workflow:
    actions: list
    lane: str | None
    parents: list
    job: object = None
    results: list = field(default_factory=list)
    """What each action gave in the first run that got past it."""
    has_died: bool = False


class Workflows(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.stack = ExitStack()
        self.lanework = Harness(self.stack.enter_context(Sandbox(lambda: url).installed()))
        self.app = app = App()
        app.store.client.run = with_echo(app.store.client.run)
        self.workflows, self.signals, self.faults = [], {}, []
        self.keys, self.called, self.handlers = defaultdict(set), defaultdict(set), defaultdict(set)
        limits = [app.limit("slots", concurrency=1)]

        @app.task(name="handler", queue="other")
        def handler(failure: Failure):
            self.handlers[failure.arguments["number"]].add(current().job_id)

        @app.task(name="callee", lane="callees", on_dead="continue", limits=limits)
        def callee(number, position, action):
            self.called[number, position].add(current().job_id)
            if action == "failing call":
                raise Permanent("no")
            if action == "nested call":
                current().sleep("nap", SLEEP)
            return [number, position]

        @app.task(name="workflow", on_failure=handler, limits=limits)
        def workflow(number, outputs):
            return self.run_workflow(number, outputs)

        self.lanework.use(app)

    def expect(self, is_true, *what):
        """An assertion inside a job would only fail that job."""
        self.faults += [] if is_true else [what]

    def run_workflow(self, number, outputs):
        own = self.workflows[number]
        self.expect(outputs == own.parents, "outputs", number, outputs)
        ahead = [each for each in self.workflows[:number] if own.lane and each.lane == own.lane]
        self.expect(all(each.job.status() in ENDED for each in ahead), "lane", number)
        for position, action in enumerate(own.actions):
            result = self.take(action, number, position)
            own.results += [result] * (position == len(own.results))
            self.expect(result == own.results[position], "a result changed", number, position)
        return number

    def take(self, action, number, position):
        run, name = current(), f"action {position}"
        if action == "step":
            return run.step(name, lambda key: self.effect(number, position, key), repeatable=True)
        if action == "sleep":
            began = run.step(f"before {name}", lambda key: self.lanework.now(), repeatable=True)
            run.sleep(name, SLEEP)
            return self.expect((self.lanework.now() - began).total_seconds() >= SLEEP, "woke early", number)
        if action.startswith("signal"):
            return self.wait_for(action)
        if action == "die":
            raise Permanent("no")
        result = run.call(name, self.app.tasks["callee"].prepare(number, position, action))
        return self.expect(result == [number, position], "a call's result", number, result)

    def effect(self, number, position, key):
        self.keys[number, position].add(key)
        self.expect(position == len(self.workflows[number].results), "a step was repeated", number)

    def wait_for(self, name):
        try:
            value = current().wait_for(name, timeout=TIMEOUT)
        except SignalTimeout:
            return None
        self.expect(value == self.signals[name], "a signal's value", name, value)
        return value

    @rule(
        actions=st.lists(one_of(ACTIONS), max_size=4, unique=True),
        lane=one_of((None, "a", "b")),
        parents=st.lists(picks, max_size=2),
    )
    def enqueue(self, actions, lane, parents):
        """A job with a parent joins its lane late, so those have none."""
        parents = [each % len(self.workflows) for each in parents if self.workflows and not lane]
        own = Workflow(actions, lane, parents)
        outputs = [self.workflows[each].job.output for each in parents]
        task = self.app.tasks["workflow"].using(lane=lane)
        if any(self.workflows[each].job.status() == "canceled" for each in parents):
            with pytest.raises(InvalidState):
                task.enqueue(len(self.workflows), outputs)
        else:
            own.job = task.enqueue(len(self.workflows), outputs)
            self.workflows.append(own)

    @rule(runs=one_of((1, 1, 4)), crash_at=one_of((None, None, 1, 2, 3)))
    def run(self, runs, crash_at):
        self.lanework._crash = crash_at and Crash(crash_at)
        for _ in range(runs):
            self.lanework._run(None, raise_errors=False)
        self.lanework._crash = None

    @rule(name=one_of(("signal a", "signal b")), value=picks)
    def signal(self, name, value):
        assert self.app.signal(name, value) == (name not in self.signals)
        self.signals.setdefault(name, value)

    @rule(seconds=one_of((10, 150)))
    def let_time_pass(self, seconds):
        self.lanework.advance(seconds)

    @precondition(lambda self: self.workflows)
    @rule(number=picks)
    def cancel(self, number):
        job = pick(self.workflows, number).job
        if job.status() not in (*ENDED, "failed"):
            assert job.cancel()

    @rule(force=st.booleans())
    def clear_dead_letters(self, force):
        for each in self.workflows:
            if each.job.status() == "failed":
                with pytest.raises(InvalidState):
                    each.job.retry()
                each.job.retry(force=True) if force else each.job.discard()

    @invariant()
    def the_data_is_consistent(self):
        assert not self.faults
        for each in self.workflows:
            each.has_died |= each.job.status() == "failed"
        sweep(self.app.store)
        assert not self.app.store.client.call("HEXISTS", "rq:lw:counts", "repaired\n\n")
        assert not any(account.balance for account in self.app.store.audit.accounts())

    def finish_everything(self):
        while any(each.job.status() not in ENDED for each in self.workflows):
            before = [each.job.status() for each in self.workflows]
            self.lanework.drain(fast_forward=True, raise_errors=False)
            self.the_data_is_consistent()
            self.clear_dead_letters(force=False)
            assert before != [each.job.status() for each in self.workflows], "Some jobs never ran."
        self.lanework.drain(fast_forward=True, raise_errors=False)
        for job in (self.app.job(job_id) for ids in self.called.values() for job_id in ids):
            if job.status() == "failed":
                job.discard()

    def teardown(self):
        with self.stack:
            if not sys.exception():
                self.finish_everything()
                assert all(len(ids) == 1 for ids in (*self.keys.values(), *self.called.values()))
                handlers = {number: len(ids) for number, ids in self.handlers.items()}
                assert handlers == {n: 1 for n, each in enumerate(self.workflows) if each.has_died}
                self.lanework.advance(0)  # The fixture lets go of the jobs that it kept.
                assert not stray_keys(self.app)


def test_every_workflow_ends_with_each_effect_call_and_handler_once(app):
    url = app.store.client.url
    run_state_machine_as_test(lambda: Workflows(url), settings=seeded_settings(12))
