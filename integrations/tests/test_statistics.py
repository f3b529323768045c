"""The report of the example experiment, worked out again with SciPy from its official files."""

import itertools
import json
from pathlib import Path

import pytest
from scipy import stats
from support import read, run

EXAMPLE = Path(__file__).parents[2] / "examples/bench"


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    """The report, and SWE-bench's summary for each arm."""
    folder = tmp_path_factory.mktemp("statistics") / "example"
    run(EXAMPLE / "prepare", folder)
    run("bogie", "bench", "run", folder / "experiment.toml", "--out", folder / "out", "-j", 2)
    report = json.loads(run("bogie", "bench", "report", folder / "out", "--json").stdout)
    return report, {arm["name"]: read(folder / "out" / arm["name"] / "report.json") for arm in report["arms"]}


def test_rates_and_intervals(experiment):
    report, summaries = experiment
    assert len(report["arms"]) == 3
    for arm in report["arms"]:
        summary = summaries[arm["name"]]
        test = stats.binomtest(len(summary["resolved_ids"]), summary["total_instances"])
        assert [arm["rate"], *arm["pass_at"]] == pytest.approx([test.statistic] * 2)
        assert arm["interval"] == pytest.approx(list(test.proportion_ci(0.95, method="wilson")))


def test_paired_comparisons(experiment):
    report, summaries = experiment
    pairs = {(pair["first"], pair["second"]): pair for pair in report["comparisons"]}
    assert list(pairs) == list(itertools.combinations(summaries, 2))

    p = {}
    for names, pair in pairs.items():
        first, second = (set(summaries[name]["resolved_ids"]) for name in names)
        wins, losses = len(second - first), len(first - second)
        p[names] = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
        assert (pair["wins"], pair["losses"], pair["p"]) == (wins, losses, pytest.approx(p[names]))
        assert pair["difference"] == pytest.approx((wins - losses) / summaries[names[0]]["total_instances"])

    # SciPy has no Holm correction, so this is its step-down definition.
    adjusted = 0
    for rank, names in enumerate(sorted(p, key=p.get)):
        adjusted = min(1, max(adjusted, p[names] * (len(p) - rank)))
        assert pairs[names]["adjusted_p"] == pytest.approx(adjusted)
        assert pairs[names]["within_noise"] == (adjusted >= 0.05)
    assert {pair["within_noise"] for pair in pairs.values()} == {True, False}, "the example should show both"
