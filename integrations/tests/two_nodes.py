"""Runs `bogie-ray` on two nodes and kills one. `test_ray.py` starts this in namespaces of its own."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from suites import GREET, greetings
from support import PATIENCE, read, run, scripted, wait_until

NAMES = ["a", "b", "c", "d"]

# Stands before the real program. The doomed node finishes one instance and hangs in its second, and the other
# waits for that, so that the kill always finds one result delivered and one under way.
USHER = """#!/bin/bash
cd "$(dirname "$0")"
if [[ ${NODE-} ]]; then
    echo "$NODE ${*: -1}" >>starts
    if [[ $NODE == doomed ]]; then
        mkdir first 2>/dev/null || { exec 9>alive; flock 9; touch hung; exec sleep infinity; }
    else
        until [[ -e hung ]]; do sleep 0.1; done
    fi
    [[ -e broken && ${*: -1} == --part=b ]] && { echo "the disk is full" >&2; exit 1; }
fi
exec bogie "$@"
"""


def raise_loopback():
    set_flags, up = 0x8914, 0x1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def is_free(lock):
    return subprocess.run(["flock", "--nonblock", lock, "true"], check=False).returncode == 0


def main(folder):
    assert os.getpid() == 1, "run this through test_ray.py"
    raise_loopback()
    run("ray", "get-auth-token", "--generate")

    from ray.cluster_utils import Cluster

    cluster, nodes = Cluster(), {}
    for name in ["head", "doomed"]:
        os.environ["NODE"] = name
        nodes[name] = cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
    del os.environ["NODE"]

    usher, out = folder / "usher", folder / "out"
    usher.write_text(USHER)
    usher.chmod(0o755)
    command = ["bogie-ray", "--address", cluster.address, "--bogie", usher, greetings(folder, NAMES)]
    command += ["--out", out, "--model", scripted(folder / "model.json", GREET)]

    def starts():
        return [line.replace("--part=", "").split() for line in (folder / "starts").read_text().splitlines()]

    driver = subprocess.Popen(command)
    wait_until((folder / "hung").exists, driver)
    finished, cut_off = (instance for node, instance in starts() if node == "doomed")
    wait_until((out / "instances" / finished).exists, driver)
    cluster.remove_node(nodes["doomed"], allow_graceful=False)
    assert driver.wait(PATIENCE) == 0
    assert read(out / "report.json")["resolved_ids"] == NAMES
    assert len((out / "predictions.jsonl").read_text().splitlines()) == len(NAMES)
    assert sorted(instance for _, instance in starts()) == sorted([*NAMES, cut_off])
    # What the dead node was running does not live on.
    wait_until(lambda: is_free(folder / "alive"))

    # One node's failure loses no other instance, and a second run does only what is left.
    for name in "ab":
        (out / "instances" / name).rename(folder / f"lost-{name}")
    (folder / "starts").unlink()
    (folder / "broken").touch()
    assert "the disk is full" in run(*command, code=1).stderr
    assert read(out / "report.json")["incomplete_ids"] == ["b"]
    (folder / "broken").unlink()
    run(*command)
    assert read(out / "report.json")["resolved_ids"] == NAMES
    assert sorted(instance for _, instance in starts()) == ["a", "b", "b"]


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    # The end of the process namespace takes the cluster with it, sooner than Ray would.
    os._exit(0)
