"""Copies of Lanework that have each lost one safeguard. The checker must fail every one."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import lanework
from tests.chaos.mutation import scenes

_PACKAGE = Path(lanework.__file__).parent


class Mutant(NamedTuple):
    file: str
    original: str
    replacement: str
    scene: Callable
    violation: str

    def source(self):
        source = (_PACKAGE / self.file).read_text()
        assert source.count(self.original) == 1, f"{self.file} has changed, and this mutant must follow"
        return source.replace(self.original, self.replacement)

    def violations(self, folder):
        copy = shutil.copytree(_PACKAGE, folder / "mutant" / "lanework")
        (copy / self.file).write_text(self.source())
        return scenes.play(self.scene, folder, package=copy.parent)


MUTANTS = {
    "no token check": Mutant(
        "queues/claims/_outcomes.lua",
        "claim = text and parse_claim(consumer, text)",
        "claim = parse_claim(consumer, token .. '\\ndefault')",
        scenes.a_late_word_on_a_job_that_another_worker_has,
        "overlapping",
    ),
    "a retry leaves its lane": Mutant(
        "queues/claims/_unfinished.lua",
        "elseif ending == 'retry' then",
        "elseif ending == 'retry' then leave_lane(job)",
        scenes.a_retry_and_a_repeated_key,
        "out of order",
    ),
    "no idempotency check": Mutant(
        "queues/enqueue/_admission.lua",
        "= check_key(job.digest, options)",
        "= nil",
        scenes.a_retry_and_a_repeated_key,
        "second jobs for one key",
    ),
    "a stuck job's neighbours are killed": Mutant(
        "workers/stuck_jobs.py",
        "if waited > self._stop_limit or not has_neighbours else None",
        "",
        scenes.a_job_hangs_beside_a_long_one,
        "unexplained repeats",
    ),
    "an interrupted thread is kept": Mutant(
        "workers/child/runners.py",
        "if execution.must_retire_thread:\n",
        "if False:\n",
        scenes.a_job_times_out_and_cleans_up,
        "interrupted threads used again",
    ),
    "no stop_grace": Mutant(
        "workers/child/execution.py",
        "shared.grace[slot] = self.policy.stop_grace",
        "shared.grace[slot] = 0",
        scenes.a_job_times_out_and_cleans_up,
        "cleanups cut short",
    ),
    "a crash is blamed on bystanders": Mutant(
        "workers/retry_policy.py",
        "if among == 1 and claim.metadata.crashes",
        "if among > 1 or claim.metadata.crashes",
        scenes.a_job_crashes_beside_a_long_one,
        "unexplained dead letters",
    ),
    "no wait for executors": Mutant(
        "workers/child/spawned_work.py",
        "[call for call in self._calls.copy() if not call.done()]",
        "[]",
        scenes.jobs_leave_calls_with_executors,
        "work that outlived its run",
    ),
    "subprocesses are left running": Mutant(
        "workers/child/spawned_work.py",
        "work.add_process(process)",
        "pass",
        scenes.a_job_times_out_with_a_subprocess,
        "work that outlived its run",
    ),
    "a canceled job may take a step": Mutant(
        "queues/steps/write_run.lua",
        "and job.is_canceled then",
        "and false then",
        scenes.jobs_go_on_after_their_cancel,
        "cancels that were not true",
    ),
    "a canceled job may enqueue": Mutant(
        "queues/enqueue/_sender.lua",
        "return not job or job.is_canceled",
        "return not job",
        scenes.jobs_go_on_after_their_cancel,
        "cancels that were not true",
    ),
    "a canceled job may finish": Mutant(
        "queues/claims/_acknowledge.lua",
        "if cancel_reason or not has_finished_run and job.status == 'canceled' then",
        "if cancel_reason and not has_finished_run then",
        scenes.jobs_go_on_after_their_cancel,
        "cancels that were not true",
    ),
    "no result is kept for a caller": Mutant(
        "queues/history/_readers.lua",
        "tonumber(readers[i + 1]) > token_cutoff()",
        "false",
        scenes.results_expire_at_once,
        "results lost",
    ),
    "no result is kept for a dependent": Mutant(
        "queues/batches/_dependents.lua",
        "then add_reading_job(id, job.id) end",
        "then end",
        scenes.results_expire_at_once,
        "results lost",
    ),
    "a message between shards is dropped": Mutant(
        "queues/shards/messages/receive.lua",
        "handlers[message[1]](from, unpack(message, 2))",
        "if last ~= '' or i > 2 then handlers[message[1]](from, unpack(message, 2)) end",
        scenes.jobs_need_other_shards,
        "lost",
    ),
    "a snooze is not recorded": Mutant(
        "queues/claims/_unfinished.lua",
        "if details.failure then record_attempt(job, details.label or 'snooze', details.failure) end",
        "",
        scenes.a_job_snoozes,
        "runs not recorded",
    ),
    "a job does not wait for room": Mutant(
        "tasks/enqueueing/full_redis.py",
        "if not current_control():\n                raise",
        "raise",
        scenes.a_job_enqueues_into_a_full_redis,
        "unexplained repeats",
    ),
    "a job joins its lane ahead of earlier ones": Mutant(
        "queues/lanes/_lanes.lua",
        "if job.lane and not nothing_is_ahead(job.queue) and",
        "if false and",
        scenes.lanes_fill_in_every_way_during_a_deploy,
        "out of order",
    ),
    "leases end by a clock that has stepped": Mutant(
        "scheduler/maintenance.py",
        "expired_by=checked_time or maintenance.END_OF_TIME,\n            watches_clock=True,",
        "",
        scenes.the_clock_steps_under_a_long_job,
        "unexplained repeats",
    ),
}


def judge_all(folder):
    """Yields (whether it went as it should, what happened) for each scene unchanged, and for each mutant."""
    for scene in dict.fromkeys(mutant.scene for mutant in MUTANTS.values()):
        (place := folder / scene.__name__).mkdir()
        found = scenes.play(scene, place)
        yield not found, f"unchanged, {scene.__name__.replace('_', ' ')}: {_list(found)}"
    for name, mutant in MUTANTS.items():
        (place := folder / name).mkdir()
        found = mutant.violations(place)
        yield mutant.violation in found, f"{name}: {_list(found)}"


def _list(violations):
    return ", ".join(violations) or "no violation"
