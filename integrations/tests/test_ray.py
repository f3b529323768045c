"""The Ray driver. Ray runs only in a network namespace, where its probes can reach nothing."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from suites import GREET, greetings
from support import read, run, scripted

from bogie_integrations.ray import node


@pytest.fixture
def isolated():
    """Runs a program with no network and a scratch home. Nothing that it starts outlives it."""
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *user, "--net", "--pid", "--mount-proc", "--kill-child"]
    # Ray's sockets are in here, and their paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        settings = {
            "HOME": home,
            "TMPDIR": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            # A busy machine is not a dead one.
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_raylet_start_wait_time_s": "600",
            "RAY_worker_register_timeout_seconds": "600",
        }
        # Without this file, Ray probes the addresses of cloud metadata.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield lambda *words, **options: run(*unshare, *words, env=os.environ | settings, **options)


def test_a_run_survives_a_node_and_resumes(tmp_path, isolated):
    isolated(sys.executable, Path(__file__).with_name("two_nodes.py"), tmp_path)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["suite.jsonl", "--total-cost=5"], "nodes share no budget"),
        (["suite.jsonl", "-j", "8"], "Ray decides"),
        (["experiment.toml"], "an experiment cannot be spread"),
        (["missing.jsonl", "--agent", "none"], "missing.jsonl"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, isolated, words, complaint):
    assert complaint in isolated("bogie-ray", *words, "--out", "out", code=2, cwd=tmp_path).stderr
    assert not (tmp_path / "out").exists()


def test_learning_across_instances_is_refused(tmp_path, isolated):
    words = [
        greetings(tmp_path, ["a"]),
        "--model",
        scripted(tmp_path / "model.json"),
        "--with",
        "reflections",
    ]
    assert "share no lessons" in isolated("bogie-ray", *words, "--out", tmp_path / "out", code=2).stderr


def test_a_node_keeps_the_attempts_that_are_finished(tmp_path):
    out, model = tmp_path / "out", scripted(tmp_path / "model.json", GREET)
    command = ["bogie", "bench", "run"]
    run(*command, greetings(tmp_path, ["a"]), "--out", out, "--model", model, "--repeats", 2)
    (out / "instances/a/2").rename(tmp_path / "lost")
    (out / "instances/a/1/python").symlink_to("/usr/bin/python3")

    packed, fault = node.run(
        command, (out / "manifest.json").read_bytes(), "a", node.pack(out / "instances/a")
    )
    assert fault is None
    node.unpack(packed, tmp_path / "back")
    assert read(tmp_path / "back/1/trajectory.json") == read(out / "instances/a/1/trajectory.json")
    assert read(tmp_path / "back/2/report.json")["a"]["resolved"]
