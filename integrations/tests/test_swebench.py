"""The official `swebench eval` on our predictions, against our own grades."""

import os
import socket
import subprocess
import tempfile
import uuid

import pytest
from suites import repository, write_suite
from support import read, run, scripted, wait_until

CODE = "def double(n):\n    return n + 2\n\n\ndef half(n):\n    return n / 2\n"
TESTS = """
import pytest, sums

def test_double():
    assert sums.double(3) == 6

def test_half():
    assert sums.half(4) == 2

@pytest.mark.parametrize("n", [2], ids=["two [even]"])
def test_fixed_point(n):
    assert sums.double(n) == 4

def test_triple():
    assert sums.triple(1) == 3
"""
EVALUATION = f"""#!/bin/bash
set -uxo pipefail
cd /testbed
cat >test_sums.py <<'END'
{TESTS}
END
: '>>>>> Start Test Output'
python3 -m pytest -rA -p no:cacheprovider test_sums.py
: '>>>>> End Test Output'
"""
# The same patch meets the first and misses the second, in each of its lists.
WANTED = {
    "tiny__sums-1": (["test_double"], ["test_half", "test_fixed_point[two"]),
    "tiny__sums-2": (["test_double", "test_triple"], ["test_half", "test_missing"]),
}


@pytest.fixture
def suite(tmp_path, image_of):
    commit = repository(tmp_path / "testbed", {"sums.py": CODE})
    shared = {
        "repo": "tiny/sums",
        "version": "1",
        "base_commit": commit,
        "problem_statement": "Doubling is wrong.",
        "image": image_of(tmp_path / "testbed"),
        "eval_script": EVALUATION,
        "eval_type": "pass_and_fail",
        "log_parser": "parse_log_pytest",
    }
    records = [
        shared
        | {
            "instance_id": instance,
            "FAIL_TO_PASS": [f"test_sums.py::{test}" for test in to_fix],
            "PASS_TO_PASS": [f"test_sums.py::{test}" for test in to_keep],
        }
        for instance, (to_fix, to_keep) in WANTED.items()
    ]
    return write_suite(tmp_path / "suite.jsonl", records)


@pytest.fixture
def docker_host():
    """A Docker API of our own, served by podman."""

    def is_listening():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(f"{folder}/socket") == 0

    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        address = f"unix://{folder}/socket"
        service = subprocess.Popen(["podman", "system", "service", "--time", "0", address])
        try:
            wait_until(is_listening, service)
            yield address
        finally:
            service.kill()
            service.wait()


def test_the_official_grader_agrees(tmp_path, suite, docker_host):
    out, run_id = tmp_path / "out", uuid.uuid4().hex
    # A new file too, since the patch must carry it.
    model = scripted(tmp_path / "model.json", "sed -i 's/n + 2/n * 2/' sums.py; echo fixed >NEWS")
    run("bogie", "bench", "run", suite, "--out", out, "--env", "podman", "--model", model, "-j", 2)
    evaluate = ["swebench", "eval", suite, "-p", out / "predictions.jsonl", "--run-id", run_id, "-j", 2]
    run(*evaluate, cwd=tmp_path, env=os.environ | {"DOCKER_HOST": docker_host})

    [summary] = tmp_path.rglob(f"*.{run_id}.json")
    ours, theirs = read(out / "report.json"), read(summary)
    assert (theirs["resolved_ids"], theirs["unresolved_ids"]) == (["tiny__sums-1"], ["tiny__sums-2"])
    housekeeping = {"unremoved_images", "unstopped_containers", "unstopped_instances"}
    assert ours == {key: value for key, value in theirs.items() if key not in housekeeping}
    for instance in WANTED:
        [report] = tmp_path.glob(f"logs/run_evaluation/{run_id}/*/{instance}/report.json")
        assert read(out / "instances" / instance / "1/report.json") == read(report)
