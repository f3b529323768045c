"""The packages under test, and running programs."""

import os
import subprocess
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
PACKAGES = Path(os.environ["BOGIE_TEST_PACKAGES"])
AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]
# Seconds. It only turns a hang into a failure.
PATIENCE = 600


def package(pattern):
    found = list(PACKAGES.glob(pattern))
    assert len(found) == 1, f"{PACKAGES} must have one {pattern}, and has {found}"
    return found[0]


def attempt(*words, **options):
    words = [str(word) for word in words]
    return subprocess.run(words, check=False, capture_output=True, text=True, timeout=PATIENCE, **options)


def run(*words, code=0, **options):
    """Runs a program to its end, and checks its exit code."""
    done = attempt(*words, **options)
    assert done.returncode == code, f"{words} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def put_on_path(monkeypatch, folder):
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def write_programs(folder, **scripts):
    """Writes shell scripts that stand in for programs."""
    folder.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return folder
