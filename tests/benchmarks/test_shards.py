import pytest

from benchmarks import docs
from benchmarks.measures import shards
from benchmarks.measures.shards import Load
from benchmarks.results import Figure
from benchmarks.trial import TrialFailed


def test_the_busiest_primary_is_the_one_with_most_cpu_over_a_jobs_whole_life():
    loads = [Load(9, 20, 1, memory=110), Load(5, 35, 2, memory=120), Load(1, 36, 3, memory=70)]
    assert shards.figures(loads, single=Load(20, 80, 0, memory=250)) == pytest.approx(
        {"cpu": 40, "enqueue": 5, "drain": 35, "idle": 2}
        | {"ratio": 0.4, "total": 106, "spread": 30, "memory": 300}
    )


def page_with(folder, **changed):
    results = {row.key: {"lanework": Figure([1])} for row in shards.MEASURE.rows}
    for name, figure in changed.items():
        results[shards.ROWS[3][name].key] = {"lanework": figure}
    docs.write(folder, results)
    return (folder / "benchmarks.md").read_text()


def test_the_page_works_out_what_a_cluster_carries_and_says_so(tmp_path):
    page = page_with(tmp_path, cpu=Figure([50]), ratio=Figure([0.4]), spread=Figure([3]))
    assert "| 3 primaries | 50 µs | 0.40 | 3.0% | 10,000 |" in page
    assert "worked out, not measured" in page


def test_nothing_is_worked_out_from_a_trial_that_failed(tmp_path):
    assert "## Shards" not in page_with(tmp_path, cpu=Figure([50], error="a worker exited"))


@pytest.mark.slow
def test_every_primary_of_a_cluster_is_measured():
    with shards.trial_with(3) as (trial, servers):
        shards.warm_up(trial, settling=0)
        loads = shards.loads_of(trial, servers, 1000)
    assert [min(load.enqueue, load.drain, load.memory) > 0 for load in loads] == [True] * 3


@pytest.mark.slow
def test_a_step_that_ran_twice_fails_the_trial():
    with shards.trial_with(1) as (trial, servers):
        trial.tally.count(7)
        with pytest.raises(TrialFailed, match="1 jobs did not run their step exactly once"):
            shards.loads_of(trial, servers, 20)
