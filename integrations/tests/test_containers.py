"""`bogie bench --env podman`: what an agent can reach there, and what outlives a kill."""

import os
import socket
import subprocess

import pytest
from suites import GREET, repository, write_suite
from support import read, run, scripted, wait_until


@pytest.fixture
def suite(tmp_path, image_of):
    """Its image is merely reset to the base commit, as the official ones once were."""
    testbed = tmp_path / "testbed"
    base = repository(testbed, {"greeting": "nothing\n"})
    repository(testbed, {"greeting": "the-later-fix\n"})
    run("git", "-C", testbed, "tag", "v2")
    run("git", "-C", testbed, "reset", "--hard", base)
    (testbed / "made-by-set-up").touch()
    record = {
        "instance_id": "a",
        "repo": "tiny/greetings",
        "base_commit": base,
        "problem_statement": "Say hi.",
        "image": image_of(testbed),
        "test_cmd": "grep -qx hi greeting && echo PASSED greets || echo FAILED greets",
        "log_parser": "pytest",
        "FAIL_TO_PASS": ["greets"],
        "PASS_TO_PASS": [],
    }
    return write_suite(tmp_path / "suite.jsonl", [record])


def bench(suite, *flags):
    return ["bogie", "bench", "run", suite, "--out", suite.with_name("out"), "--env", "podman", *flags]


@pytest.mark.parametrize("actor", ["model", "command"])
def test_an_agent_finds_no_answer_key_or_network(tmp_path, suite, actor):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        hunt = f"""{{
            git cat-file --batch-all-objects --batch | grep -a later-fix; git tag; git reflog
            cat /bench/start.git/tree /bench/home/config.toml; echo $OPENAI_API_KEY
            : >/dev/tcp/127.0.0.1/{listener.getsockname()[1]} && echo connected
        }} >found 2>/dev/null; echo searched >>found; {GREET}"""
        flags = (
            ["--model", scripted(tmp_path / "model.json", hunt)] if actor == "model" else ["--agent", hunt]
        )
        # An address on this machine gives the container the machine's network.
        flags += ["--base-url", "http://127.0.0.1:1/v1"]
        run(*bench(suite, *flags), env=os.environ | {"OPENAI_API_KEY": "a-key-of-the-users"})
    assert read(tmp_path / "out/report.json")["resolved_ids"] == ["a"]
    patch = (tmp_path / "out/instances/a/1/patch.diff").read_text().splitlines()
    assert [line for line in patch if line.startswith("+") and line != "+"] == [
        "+++ b/found",
        "+searched",
        "+++ b/greeting",
        "+hi",
    ]


def test_a_kill_stops_the_container_and_the_run_goes_on_in_it(tmp_path, suite):
    def is_running():
        image = f"ancestor={read(suite)['image']}"
        return bool(run("podman", "ps", "--quiet", "--filter", image).stdout.strip())

    command = bench(suite, "--model", scripted(tmp_path / "model.json", GREET, "sleep 600"))
    journal = tmp_path / "out/instances/a/1/agent/home/runs/a/journal.jsonl"
    with subprocess.Popen(command) as first:
        try:
            wait_until(lambda: journal.exists() and journal.read_text().count('"call_started"') == 2, first)
        finally:
            first.kill()
    wait_until(lambda: not is_running())
    run(*command)
    result = read(tmp_path / "out/instances/a/1/result.json")
    assert (result["grade"]["verdict"], result["spent"]["turns"]) == ("resolved", 3)
