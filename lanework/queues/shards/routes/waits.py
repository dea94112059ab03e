"""Steps are kept by their job's shard, and a signal by that of its name."""

from collections.abc import Collection, Sequence
from typing import Any

from lanework.queues.claims.values import Claim, LeaseLost
from lanework.queues.enqueue.admission import ProducerKind, SenderStopped
from lanework.queues.enqueue.errors import refusal_error
from lanework.queues.enqueue.prepared import Prepared
from lanework.queues.operations import Operation, operation
from lanework.queues.shards.enqueueing.links import Links, parents_refusal
from lanework.queues.shards.routes.route import Route
from lanework.queues.shards.shard_set import grouped
from lanework.queues.steps.step_store import RunAction, StepRecord, step_record
from lanework.queues.subject import run_script
from lanework.queues.workflows.workflows import Signal, StoredFailure, StoredResult

_RESULTS_AT_ONCE = 200


class ShardedSteps(Route):
    subject = "steps"

    @operation
    def write(
        self, claim: Claim, action: RunAction, first: str | bytes | int = "", second: str | bytes | int = ""
    ) -> Operation[StepRecord | None]:
        if action == "signal":
            return self._wait_for_signal(claim, str(first), second)
        if action == "late" and (permit := self._whole.claims.permit_of(claim)):
            claim = permit
        return self._shards.of_token(claim.token).store.steps.write.requests(claim, action, first, second)

    def mark_stopping(self, token: str, job_id: str) -> None:
        self._shards.answers(
            lambda store: store.steps.mark_stopping(token, job_id), [self._shards.of_token(token)]
        )

    def _wait_for_signal(
        self, claim: Claim, name: str, timeout: str | bytes | int
    ) -> Operation[StepRecord | None]:
        own, home = self._shards.of_token(claim.token), self._shards.of_name(name)
        if (yield from own.store.steps.write.requests(claim, "read", name)):
            return (yield from own.store.steps.write.requests(claim, "signal", name, timeout))
        value = yield run_script(home.client, "shards/messages/read_signal", name)
        asked = f"{claim.job_id} {claim.token}", name, "signal", home.address, timeout, *filter(None, [value])
        if (record := (yield run_script(own.client, "shards/messages/wait_elsewhere", *asked))) is None:
            raise LeaseLost
        if not value:
            yield from self._relay.from_shards.requests([own])
        return step_record(record)


class ShardedWorkflows(Route):
    subject = "workflows"

    @operation
    def signal(self, signal: Signal, sender: str = "", kind: ProducerKind = "outside") -> Operation[bool]:
        if sender and (yield from self._whole.admission.must_stop.requests(sender)):
            raise SenderStopped
        home = self._shards.of_name(signal.name)
        is_new = yield from home.store.workflows.signal.requests(signal, "", kind)
        yield from self._relay.from_shards.requests([home])
        return is_new

    def count_waiting(self, signal: str) -> int:
        return self._shards.of_name(signal).store.workflows.count_waiting(signal)

    @operation
    def results(self, ids: Sequence[str]) -> Operation[list[StoredResult | None]]:
        ids, found = ids[:_RESULTS_AT_ONCE], dict[str, StoredResult | None]()
        for shard, group in grouped(ids, self._shards.of_id).items():
            found.update(zip(group, (yield from shard.store.workflows.results.requests(group)), strict=False))
        results = []
        for job_id in ids:
            if job_id not in found:  # Its shard has sent as many bytes as one call takes.
                break
            if not found[job_id] and (elsewhere := (yield from self._whole.jobs.resolve.requests(job_id))):
                (found[job_id],) = yield from elsewhere[0].store.workflows.results.requests([elsewhere[1]])
            results.append(found[job_id])
        return results

    @operation
    def failure(self, handler_id: str) -> Operation[StoredFailure | None]:
        shard = (yield from self._locate.requests([handler_id]))[handler_id]
        return (yield from shard.store.workflows.failure.requests(handler_id))

    @operation
    def pin_parents(self, job: Prepared[Any], job_id: str, unsent: Collection[str]) -> Operation[None]:
        parents = yield from Links(self._whole).read_parents(
            [(each, job_id) for each in job.options["after"]]
        )
        if refusal := parents_refusal(job.options, parents, may_be_canceled=False, unsent=unsent):
            raise refusal_error(job, *refusal)
