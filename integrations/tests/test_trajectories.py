"""Harbor's validator on the trajectories that `bogie bench run` writes."""

import json

import pytest
from suites import GREET, greetings
from support import check_trajectory, read, run, scripted


@pytest.mark.parametrize("actor", [[], ["--flow", "solo"]], ids=["agent", "flow"])
def test_bogies_trajectory_is_valid_and_holds_its_calls(tmp_path, actor):
    suite, model = greetings(tmp_path, ["one"]), scripted(tmp_path / "model.json", GREET)
    run("bogie", "bench", "run", suite, "--out", tmp_path / "out", "--model", model, *actor)

    assert read(tmp_path / "out/report.json")["resolved_ids"] == ["one"]
    trajectory = check_trajectory(tmp_path / "out/instances/one/1/trajectory.json")
    assert GREET in json.dumps(trajectory)
    assert trajectory["final_metrics"]["total_prompt_tokens"] == 2000


def test_a_commands_trajectory_is_valid(tmp_path):
    run("bogie", "bench", "run", greetings(tmp_path, ["one"]), "--out", tmp_path / "out", "--agent", GREET)
    check_trajectory(tmp_path / "out/instances/one/1/trajectory.json")
