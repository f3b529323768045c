"""Running programs, and waiting for them."""

import json
import subprocess
import time
from pathlib import Path

IMAGE = "localhost/bogie-test:latest"
# Seconds. It only turns a hang into a failure.
PATIENCE = 900


def run(*words, code=0, **options):
    """Runs a program to its end, and checks its exit code."""
    done = subprocess.run(
        [str(word) for word in words],
        check=False,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **options,
    )
    assert done.returncode == code, f"{words} exited {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def wait_until(condition, process=None):
    """Waits for a condition, which `process` has to be alive to bring about."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert process is None or process.poll() is None, f"{process.args} ended first"
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


def read(path):
    return json.loads(Path(path).read_text())


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def scripted(path, *commands):
    """A model that runs these commands and then answers. Each reply is 1,000 tokens in and 10 out."""
    replies = [{"calls": [{"name": "bash", "arguments": {"command": command}}]} for command in commands]
    usage = {"usage": {"input_tokens": 1000, "output_tokens": 10}}
    path.write_text(json.dumps([reply | usage for reply in [*replies, {"text": "Done."}]]))
    return f"script/{path}"


def check_trajectory(path):
    """Gives the trajectory, once Harbor's validator has accepted it."""
    from harbor.utils.trajectory_validator import TrajectoryValidator

    validator = TrajectoryValidator()
    assert validator.validate(path), validator.get_errors()
    return read(path)
