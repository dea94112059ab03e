import math
from xml.etree import ElementTree

import pytest

from benchmarks import chart, docs, report
from benchmarks.measures import MEASURES, ROWS
from benchmarks.results import Figure, load, merge_into
from benchmarks.targets import Verdict, judge


def figures(**medians):
    return {queue.replace("_", "-"): Figure([value]) for queue, value in medians.items()}


def verdict(key, results):
    return judge(ROWS[key], ROWS[key].targets[0], results)


def test_a_rate_is_compared_with_the_fastest_peer_by_medians():
    drain = {"lanework": Figure([1, 400, 9000]), "huey": Figure([100, 100, 5000]), "rq": Figure([90])}
    assert verdict("drain", {"drain": drain}) == Verdict("met", 4, "huey")


def test_a_cost_is_compared_with_the_cheapest_peer():
    assert verdict("p50", {"p50": figures(lanework=3, huey=2, rq=9)}) == Verdict("missed", 1.5, "huey")


def test_a_target_can_name_one_peer_in_another_row():
    results = {"hot-lane": figures(lanework=4000), "drain": figures(lanework=9999, huey=8000, rq_simple=400)}
    assert verdict("hot-lane", results) == Verdict("met", 10, "rq-simple")


def test_a_target_is_not_met_without_a_rival():
    assert verdict("drain", {"drain": figures(lanework=9000)}).outcome == "not measured"


def test_a_trial_that_failed_after_a_good_run_is_a_failure():
    drain = figures(huey=1) | {"lanework": Figure([9000], error="a worker exited")}
    assert verdict("drain", {"drain": drain}).outcome == "failed"


def test_a_failed_peer_is_named_beside_the_verdict_and_in_the_figures():
    results = {"drain": figures(lanework=9000, rq=90) | {"huey": Figure(error="a worker exited")}}
    assert "| 100 times RQ |" in report.targets_table([ROWS["drain"]], results)
    assert "met (Huey failed)" in report.targets_table([ROWS["drain"]], results)
    assert "| Huey | failed |  | a worker exited |" in report.figures_table([ROWS["drain"]], results)


def test_a_loss_is_reported_even_where_the_target_is_met():
    results = {"memory": figures(lanework=400, rq=500, huey=130)}
    assert verdict("memory", results).outcome == "met"
    assert report.losses([ROWS["memory"]], results) == ["- Redis memory a waiting job: behind Huey."]


def test_a_job_that_never_came_back_misses_the_target():
    assert verdict("recovery", {"recovery": figures(lanework=math.inf)}).outcome == "missed"


def test_rows_are_distinct_and_every_target_points_at_one():
    rows = [row for measure in MEASURES.values() for row in measure.rows]
    assert len(rows) == len(ROWS)
    assert {target.in_row for row in rows for target in row.targets} <= {*ROWS, None}


def test_a_later_run_replaces_only_what_it_measured(tmp_path):
    path = tmp_path / "results.json"
    merge_into(path, {"drain": figures(lanework=1, rq=2), "recovery": figures(huey=math.inf)})
    merge_into(path, {"drain": figures(lanework=3)})
    medians = {row: {queue: each.median for queue, each in kept.items()} for row, kept in load(path).items()}
    assert medians == {"drain": {"lanework": 3, "rq": 2}, "recovery": {"huey": math.inf}}


def test_text_around_the_markers_survives():
    page = docs.between_markers("# Benchmarks\n\nBefore.\n", "old") + "\nAfter.\n"
    assert docs.between_markers(page, "new") == page.replace("\nold\n", "\nnew\n")
    assert page.startswith("# Benchmarks\n\nBefore.\n")


def test_a_page_that_lost_a_marker_is_refused():
    with pytest.raises(SystemExit, match="lost a marker"):
        docs.between_markers(f"{docs.BEGIN}\nold\nAfter.\n", "new")


def test_bars_are_in_proportion():
    svg = ElementTree.fromstring(chart.draw({"drain": figures(rq=100, lanework=400)}))
    ours, peer = (float(bar.get("width")) for bar in svg.iterfind(".//{*}g/{*}rect"))
    assert ours == 4 * peer
