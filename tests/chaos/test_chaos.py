import pytest

from tests.chaos import sharded
from tests.chaos.faults import KINDS
from tests.chaos.run import report, run


@pytest.mark.slow
def test_the_promises_hold_under_one_fault_of_each_kind(tmp_path):
    verdict = run(tmp_path, jobs=3000, faults=KINDS, seed=1, seconds=4, lease=2, workers=2, schedulers=1)
    assert not verdict.violations, report(verdict)
    assert verdict.figures["jobs accepted"] >= 3000
    assert verdict.figures["faults"] == KINDS
    assert all(
        verdict.figures[name]
        for name in ("batches", "step effects", "planned retries", "crashes", "cancels", "attempts() read")
    )
    assert verdict.figures["items loaded in chunks"] and verdict.figures["debounced runs"]
    assert verdict.figures["orders shipped"] + verdict.figures["orders refunded"]
    assert verdict.figures["failure handlers"]


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_promises_hold_on_shards_while_a_primary_joins_and_each_is_killed(tmp_path):
    verdict = sharded.run(
        tmp_path, shards=12, jobs=8000, faults=7, seed=1, seconds=60, workers=2, schedulers=1
    )
    assert not verdict.violations, report(verdict)
    assert verdict.figures["jobs accepted"] >= 8000
    assert verdict.figures["faults: primaries killed"] == 4 and verdict.figures["shards that moved"]
    assert all(verdict.figures[name] for name in ("locks taken", "ticks", "flavour: by outbox"))
