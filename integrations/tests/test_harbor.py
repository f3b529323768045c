"""The adapter under the real `harbor run`, in podman."""

import hashlib
import json
import os
import signal
import subprocess

import pytest
from support import IMAGE, PATIENCE, check_trajectory, read, run, scripted, wait_until, write_files

from bogie_integrations.harbor import Bogie

AGENT = "bogie_integrations.harbor:Bogie"
KEY = "sk-test-7f3a9c1e5b2d4086"
INSTRUCTION = """--help: write "hi" to /etc/greeting, not $(touch /run/shell) or `touch /run/shell`.
'; touch /run/shell; ' $HOME \\n ünï"""

# Refuses the key and repeats it, as some providers do.
PROVIDER = """
import hashlib, http.server, pathlib

class Refuser(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        key = self.headers["authorization"].removeprefix("Bearer ")
        pathlib.Path("/logs/agent/key-hash").write_text(hashlib.sha256(key.encode()).hexdigest())
        self.send_response(401)
        self.end_headers()
        self.wfile.write(f"{key} is not a key".encode())

server = http.server.HTTPServer(("127.0.0.1", 8000), Refuser)
pathlib.Path("/run/listening").touch()
server.serve_forever()
"""


def make_task(folder):
    service = {"network_mode": "none", "stop_signal": "SIGKILL", "command": ["python3", "/mnt/provider.py"]}
    service["volumes"] = [f"{folder / 'shared'}:/mnt"]
    settings = f"""
        schema_version = "1.4"
        agent.timeout_sec = {PATIENCE}
        verifier.timeout_sec = {PATIENCE}
        [environment]
        docker_image = "{IMAGE}"
        workdir = "/srv"
        healthcheck.command = "until [ -e /run/listening ]; do sleep 0.1; done"
        healthcheck.timeout_sec = {PATIENCE}
    """
    verifier = "[[ $(cat /etc/greeting) == hi && ! -e /run/shell ]]; echo $((!$?)) >/logs/verifier/reward.txt"
    files = {
        "instruction.md": INSTRUCTION,
        "task.toml": settings,
        "shared/provider.py": PROVIDER,
        "environment/docker-compose.yaml": json.dumps({"services": {"main": service}}),
        "tests/test.sh": f"#!/bin/bash\n{verifier}\n",
    }
    write_files(folder, files)
    return folder


def harbor(folder):
    # Without --no-delete, Harbor removes the image.
    task = make_task(folder / "task")
    return [
        "harbor",
        "run",
        "-p",
        task,
        "-e",
        "podman",
        "--no-delete",
        "-o",
        folder,
        "--job-name",
        "job",
        "-y",
    ]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """One job with a trial for each case, since Harbor is slow to start."""
    folder = tmp_path_factory.mktemp("harbor")
    solver = scripted(folder / "solver.json", "echo hi >/etc/greeting")
    (folder / "config.toml").write_text("[models.script]\nprice = { input = 1.0, output = 100.0 }\n")
    refuser = {"base_url": "http://127.0.0.1:8000"}
    cases = {
        "solver": {"model_name": solver, "kwargs": {"config": str(folder / "config.toml")}},
        "idle": {"model_name": scripted(folder / "idle.json")},
        "limited": {"model_name": solver, "kwargs": {"max_turns": 1}},
        "flow": {"model_name": solver, "kwargs": {"flow": "solo"}},
        "refused": {"model_name": "openai/any", "kwargs": refuser},
        "refused-flow": {"model_name": "openai/any", "kwargs": refuser | {"flow": "solo"}},
    }
    agents = [case | {"import_path": AGENT, "env": {"CASE": name}} for name, case in cases.items()]
    (folder / "job.json").write_text(json.dumps({"agents": agents}))
    done = run(
        *harbor(folder), "-c", folder / "job.json", "--debug", env=os.environ | {"OPENAI_API_KEY": KEY}
    )
    (folder / "job/output.txt").write_text(done.stdout + done.stderr)
    return folder / "job"


def trial(job, case):
    """The result of a case, and its agent's logs."""
    [path] = [
        path for path in job.glob("*/result.json") if read(path)["config"]["agent"]["env"]["CASE"] == case
    ]
    return read(path), path.parent / "agent"


def reward(result):
    assert result["exception_info"] is None, result["exception_info"]
    return result["verifier_result"]["rewards"]["reward"]


@pytest.mark.parametrize("case", ["solver", "flow"])
def test_a_solution_is_rewarded(job, case):
    result, _ = trial(job, case)
    assert reward(result) == 1
    assert result["agent_result"]["metadata"]["status"] == "complete"
    assert f"bogie {result['agent_info']['version']}\n" == run("bogie", "--version").stdout


@pytest.mark.parametrize("case", ["solver", "flow"])
def test_the_trajectory_is_valid_and_the_instruction_stays_text(job, case):
    _, logs = trial(job, case)
    assert "echo hi >/etc/greeting" in json.dumps(check_trajectory(logs / "trajectory.json"))
    assert read(logs / "run.json")["task"] == INSTRUCTION


def test_doing_nothing_is_not_rewarded(job):
    assert reward(trial(job, "idle")[0]) == 0


def test_spend_reaches_harbor_at_the_configured_price(job):
    spent = trial(job, "solver")[0]["agent_result"]
    assert (spent["n_input_tokens"], spent["n_cache_tokens"], spent["n_output_tokens"]) == (2000, 0, 20)
    assert spent["cost_usd"] == pytest.approx(0.004)


def test_a_limit_is_an_outcome_and_the_work_is_graded(job):
    result, _ = trial(job, "limited")
    assert reward(result) == 1
    assert result["agent_result"]["metadata"]["status"] == "exhausted"


@pytest.mark.parametrize("case", ["refused", "refused-flow"])
def test_a_refused_key_is_the_providers_error(job, case):
    result, _ = trial(job, case)
    assert result["exception_info"]["exception_type"] == "AgentAuthenticationError", result["exception_info"]


def test_the_key_reaches_the_provider_and_no_record(job):
    _, logs = trial(job, "refused")
    assert (logs / "key-hash").read_text() == hashlib.sha256(KEY.encode()).hexdigest()
    assert [path for path in job.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []


def test_a_trial_that_harbor_cuts_short_is_stopped_and_recorded(tmp_path):
    # Ctrl-C cancels the adapter just as the time limit does, and can wait for the agent to be at work.
    model = scripted(tmp_path / "model.json", "touch /mnt/working; sleep infinity")
    # What a shell starts in the background ignores Ctrl-C.
    command = ["env", "--default-signal=INT", *harbor(tmp_path), "-a", AGENT, "-m", model]
    with subprocess.Popen(command) as process:
        try:
            wait_until((tmp_path / "task/shared/working").exists, process)
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(PATIENCE)
    [logs] = tmp_path.glob("job/*/agent")
    assert read(logs / "run.json")["status"] == "cancelled"
    assert "sleep infinity" in json.dumps(check_trajectory(logs / "trajectory.json"))
    assert read(logs.parent / "result.json")["agent_result"]["n_input_tokens"] == 1000


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"max_turn": 3}, "Unknown option 'max_turn'"),
        ({"max_cost": -1}, "greater than 0"),
        ({"binary": "/nonexistent"}, "is not a program"),
        ({"flow": "/nonexistent.ts"}, "there is no flow"),
        ({"flow_input": {"n": 2}}, "needs a `flow`"),
        ({"flags": "--check 'make"}, "No closing quotation"),
        ({"version": "9"}, "cannot be chosen"),
    ],
)
def test_bad_options_are_refused_before_any_trial(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        Bogie.preflight(options)
