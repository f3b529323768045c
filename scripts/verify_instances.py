#!/usr/bin/env python3
"""Checks `bogie verify` on a suite for --env local: verify_instances.py BOGIE SUITE.

The tests alone must be `failing`, and with the gold patch `proven`.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

# The fix changes what an existing test expects, so the new code fails the original tests.
ALTERED = {"django__django-16873"}
# The test command exits 1 with the gold patch too.
NEVER_PASSING = {"pallets__flask-4045"}


def finding(bogie: str, instance: dict[str, Any], patch: str) -> str | None:
    repository = Path(instance["repo"])
    command = [bogie, "verify", "-C", str(repository), "--base", instance["base_commit"]]
    command += ["--patch", "-", "--json", "--check", instance["test_cmd"]]
    command += ["--allow-read", str(repository.with_name("venv"))]
    ran = subprocess.run(command, input=patch, stdout=subprocess.PIPE, text=True, check=False)
    found: str | None = json.loads(ran.stdout)["finding"]
    return found


def main() -> None:
    bogie, suite = sys.argv[1:]
    wrong = []
    for line in Path(suite).read_text().splitlines():
        instance = json.loads(line)
        name, tests = instance["instance_id"], instance["test_patch"]
        found = (finding(bogie, instance, tests), finding(bogie, instance, instance["patch"] + tests))
        with_gold = "failing" if name in NEVER_PASSING else "altered" if name in ALTERED else "proven"
        print(f"{name}: the tests alone are {found[0]}, and with the gold patch {found[1]}", flush=True)
        if found != ("failing", with_gold):
            wrong.append(name)
    if wrong:
        sys.exit(f"Wrong findings: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
