"""Tiny suites for `bogie bench`."""

import json

from support import run, write_files


def repository(folder, files):
    """Commits the files to a new repository, and gives the commit."""
    write_files(folder, files)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "init", "-q")
    run(*git, "add", "-A")
    run(*git, "-c", "commit.gpgsign=false", "commit", "-q", "-m", "Start")
    return run(*git, "rev-parse", "HEAD").stdout.strip()


def write_suite(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def greetings(folder, names):
    """A suite for `--env local`, each of whose instances is resolved by `GREET`."""
    record = {
        "repo": str(folder / "repository"),
        "base_commit": repository(folder / "repository", {"greeting": "nothing\n"}),
        "problem_statement": "Say hi.",
        "test_cmd": "grep -qx hi greeting && echo PASSED greets || echo FAILED greets",
        "log_parser": "pytest",
        "FAIL_TO_PASS": ["greets"],
        "PASS_TO_PASS": [],
    }
    return write_suite(folder / "suite.jsonl", [record | {"instance_id": name} for name in names])


GREET = "echo hi >greeting"
