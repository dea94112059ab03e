"""The checker must fail a Lanework that has lost one of its safeguards."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lanework
from lanework.queues.records import Status
from tests.chaos.checker import check
from tests.chaos.fleet import Fleet
from tests.chaos.history import Event, Flavour
from tests.support.project import until

NO_TOKEN_CHECK = (
    "outcomes.lua",
    "claims[i] = claim and claim.token == token and claim",
    "claims[i] = parse_claim(holder, token .. '\\ndefault')",
)
NO_LANE_HOLD = (
    "settle.lua",
    "elseif ending == 'retry' then",
    "elseif ending == 'retry' then leave_lane(job)",
)
NO_IDEMPOTENCY_CHECK = ("intake.lua", "= key_owner(digest)", "= nil")


def mutant(folder, file, original, replacement):
    copy = shutil.copytree(Path(lanework.__file__).parent, folder / "mutant" / "lanework")
    path = copy / "queues" / "lua" / "lib" / file
    source = path.read_text()
    assert source.count(original) == 1, f"{file} has changed, so this mutation must change with it"
    path.write_text(source.replace(original, replacement))
    return copy.parent


def offer(fleet, *calls):
    """Each call is a list of (flavour, job, lane). A process with the fleet's package sends them."""
    plain = [[tuple(map(int, job)) for job in jobs] for jobs in calls]
    code = f"from tests.chaos.producer import offer\nfor jobs in {plain}: assert offer(jobs)"
    subprocess.run([sys.executable, "-c", code], cwd=fleet.folder, env=fleet.env, check=True)


def starts(fleet, job):
    return sum(record[0] == Event.STARTED and record[4] == job for record in fleet.history.records())


def a_retry_and_a_repeated_key(fleet):
    keyed = [(Flavour.KEYED, 3, 0)]
    offer(fleet, [(Flavour.FLAKY, 1, 7), (Flavour.PLAIN, 2, 7)], keyed, keyed)
    fleet.add_worker()


def a_late_word_on_a_job_that_another_worker_has(fleet):
    """Job 1002 is claimed ahead behind 1001, handed back by the supervisor, and started elsewhere."""
    quick = [(Flavour.PLAIN, job, 0) for job in range(1, 401)]
    offer(fleet, quick)
    fleet.add_worker(threads=1)
    until(lambda: fleet.finished() == len(quick))
    offer(fleet, [(Flavour.GATED, 1001, 0), (Flavour.GATED, 1002, 0)])
    until(lambda: starts(fleet, 1001))
    fleet.add_worker(threads=1)
    until(lambda: starts(fleet, 1002))
    (fleet.folder / "gate-1001").touch()
    until(lambda: fleet.finished() > len(quick))
    marker = fleet.app.task_named("work").enqueue(int(Flavour.PLAIN), 1003, 0)
    fleet.history.write(Event.OFFERED, job=1003)
    until(lambda: starts(fleet, 1002) > 1 or marker.status() is Status.FINISHED)
    (fleet.folder / "gate-1002").touch()


def violations(app, folder, scene, package=None):
    with Fleet(folder, app.link.url, lease=30, package=package) as fleet:
        scene(fleet)
        fleet.drain()
        assert not fleet.complaints
        return check(fleet.history.records).violations


@pytest.mark.parametrize(
    ("mutation", "scene", "violation"),
    [
        pytest.param(NO_TOKEN_CHECK, a_late_word_on_a_job_that_another_worker_has, "overlapping", id="token"),
        pytest.param(NO_LANE_HOLD, a_retry_and_a_repeated_key, "out of order", id="lane hold"),
        pytest.param(NO_IDEMPOTENCY_CHECK, a_retry_and_a_repeated_key, "second jobs for one key", id="key"),
    ],
)
def test_the_checker_fails_a_lanework_without_a_safeguard(app, tmp_path, mutation, scene, violation):
    assert violation in violations(app, tmp_path, scene, package=mutant(tmp_path, *mutation))


def test_the_checker_passes_the_stale_word_with_the_token_check_in_place(app, tmp_path):
    assert not violations(app, tmp_path, a_late_word_on_a_job_that_another_worker_has)
