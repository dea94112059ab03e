"""Reading a job, from the shard that its id names, or else from whichever has it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from lanework.queues.history.attempts import Attempt
from lanework.queues.history.timeline import Timeline
from lanework.queues.jobs.reading import Jobs, read_info
from lanework.queues.jobs.records import Found, JobInfo, Missing, StepInfo
from lanework.queues.jobs.result_waiters import ResultWaiter
from lanework.queues.operations import Operation, operation
from lanework.queues.scripting.scripts import text
from lanework.queues.shards.routes.route import Route
from lanework.queues.shards.shard_set import Shard
from lanework.queues.subject import run_script

T = TypeVar("T")


class ShardedJobs(Route):
    subject = "jobs"

    def new_waiter(self, job_id: str) -> ResultWaiter:
        return self._shards.of_id(job_id).store.jobs.new_waiter(job_id)

    @operation
    def resolve(self, job_id: str, *, follows: bool = True) -> Operation[tuple[Shard, str] | None]:
        """The shard that knows the job, and the id that stands for it."""
        for shard in self._shards.likeliest_first(job_id):
            reply = yield run_script(shard.client, "jobs/read_job", job_id, "phase")
            if isinstance(reply, bytes) and follows:
                return (yield from self.resolve.requests(text(reply), follows=False)) or (shard, text(reply))
            if not isinstance(reply, int):
                return shard, job_id
        return None

    @operation
    def receipt(self, job_id: str) -> Operation[str | None]:
        """The id that an outbox's row came to stand for, if any shard has had the row."""
        for shard in self._shards.likeliest_first(job_id):
            if owner := (yield run_script(shard.client, "shards/routes/read_receipt", job_id)):
                return text(owner)
        return None

    @operation
    def find(self, job_id: str) -> Operation[Found | Missing]:
        return self._look(job_id, lambda jobs, real_id: jobs.find.requests(real_id))

    @operation
    def await_result(self, job_id: str, reader: str, since: int) -> Operation[Found | Missing]:
        def look(jobs: Jobs, real_id: str) -> Operation[Found | Missing]:
            found = yield from jobs.await_result.requests(real_id, reader, since)
            # The caller listens only to the shard that the id names.
            is_heard = jobs is self._shards.of_id(job_id).store.jobs and real_id == job_id
            return found if is_heard or isinstance(found, Missing) else replace(found, is_watched=False)

        return self._look(job_id, look)

    @operation
    def watch(self, job_id: str, reader: str) -> Operation[JobInfo | Missing]:
        return self._look(job_id, lambda jobs, real_id: jobs.watch.requests(real_id, reader))

    @operation
    def remove_reader(self, job_id: str, reader: str) -> Operation[None]:
        shard, real_id = (yield from self.resolve.requests(job_id)) or (self._shards.of_id(job_id), job_id)
        yield from shard.store.jobs.remove_reader.requests(real_id, reader)

    @operation
    def real_id(self, job_id: str) -> Operation[str]:
        found = yield from self.resolve.requests(job_id)
        return found[1] if found else job_id

    @operation
    def info(self, job_id: str) -> Operation[JobInfo]:
        return read_info(self, job_id)

    @operation
    def infos(self, ids: Sequence[str]) -> Operation[list[JobInfo]]:
        def look(shard: Shard, group: list[str]) -> Operation[dict[str, JobInfo]]:
            return {each.id: each for each in (yield from shard.store.jobs.infos.requests(group))}

        found = yield from self._search(ids, look)
        return [found[each] for each in dict.fromkeys(ids) if each in found]

    @operation
    def fields(self, ids: Sequence[str], names: Sequence[str]) -> Operation[list[list[bytes | None]]]:
        return self._for_jobs(ids, lambda shard, group: shard.store.jobs.fields.requests(group, names))

    @operation
    def payloads(self, ids: Sequence[str]) -> Operation[list[bytes | None]]:
        return self._for_jobs(ids, lambda shard, group: shard.store.jobs.payloads.requests(group))

    @operation
    def steps(self, job_id: str) -> Operation[list[StepInfo]]:
        shard = (yield from self._locate.requests([job_id]))[job_id]
        return (yield from shard.store.jobs.steps.requests(job_id))

    def _look(self, job_id: str, look: Callable[[Jobs, str], Operation[T]]) -> Operation[T]:
        found = yield from look(self._shards.of_id(job_id).store.jobs, job_id)
        if isinstance(found, Missing) and (elsewhere := (yield from self.resolve.requests(job_id))):
            return (yield from look(elsewhere[0].store.jobs, elsewhere[1]))
        return found


class ShardedAttempts(Route):
    subject = "attempts"

    @operation
    def read(self, job_id: str) -> Operation[list[Attempt]]:
        shard = (yield from self._locate.requests([job_id]))[job_id]
        return (yield from shard.store.attempts.read.requests(job_id))


class ShardedTimelines(Route):
    subject = "timelines"

    def read(self, job_id: str, *, with_logs: bool) -> Timeline:
        return self._locate([job_id])[job_id].store.timelines.read(job_id, with_logs=with_logs)
