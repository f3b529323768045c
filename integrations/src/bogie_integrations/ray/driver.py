"""Hands instances to Ray, and brings each result home as soon as it is there."""

import sys
import tarfile
import tempfile
from pathlib import Path

import ray
import ray.cloudpickle
from ray.exceptions import RayError

from . import node


def spread(out: Path, instances: list[str], command: list[str], *, cpus: float, retries: int) -> int:
    """Has nodes run `command` on the manifest in `out` for each instance. Gives the number that failed."""
    ray.cloudpickle.register_pickle_by_value(node)  # type: ignore[no-untyped-call]
    manifest, folders = (out / "manifest.json").read_bytes(), out / "instances"
    folders.mkdir(exist_ok=True)
    task = ray.remote(node.run).options(num_cpus=cpus, max_retries=retries)
    running = {task.remote(command, manifest, name, node.pack(folders / name)): name for name in instances}
    failures = 0
    while running:
        [ready], _ = ray.wait(list(running))
        name = running.pop(ready)
        try:
            packed, fault = ray.get(ready)
            if packed:
                _replace(folders / name, packed, out)
        except (RayError, tarfile.TarError) as error:
            fault = str(error)
        failures += fault is not None
        progress = f"[{len(instances) - len(running)}/{len(instances)}]"
        print(progress, name, f"failed: {fault}" if fault else "done", file=sys.stderr)
    return failures


def _replace(folder: Path, packed: bytes, out: Path) -> None:
    """Puts the folder in place by renaming, so that no reader finds half of it."""
    with tempfile.TemporaryDirectory(prefix=".incoming-", dir=out) as scratch:
        node.unpack(packed, Path(scratch, "new"))
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        Path(scratch, "new").rename(folder)
