"""The work of one node.

This module is sent by value and imports only the standard library, so nodes need not install the package.
"""

import io
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path


def run(
    command: list[str], manifest: bytes, instance: str, earlier: bytes | None
) -> tuple[bytes | None, str | None]:
    """Goes on with one instance from its `earlier` folder. Gives the new folder, and any fault."""
    with tempfile.TemporaryDirectory(prefix="bogie-ray-") as out:
        copy, folder = Path(out, "manifest.json"), Path(out, "instances", instance)
        copy.write_bytes(manifest)
        if earlier:
            unpack(earlier, folder)
        # If Ray's worker dies, the instance runs again elsewhere, so this copy must stop spending.
        done = subprocess.run(
            ["setpriv", "--pdeathsig", "TERM", *command, copy, "--out", out, f"--part={instance}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            check=False,
        )
        fault = f"exit {done.returncode} on {socket.gethostname()}: {done.stderr[-2000:].strip()}"
        return pack(folder), (fault if done.returncode != 0 else None)


def pack(folder: Path) -> bytes | None:
    """The folder as an archive, if it exists."""
    if not folder.is_dir():
        return None
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        # An unfinished agent leaves links and pipes, which mean nothing on another machine.
        archive.add(folder, ".", filter=lambda entry: None if entry.issym() or entry.isdev() else entry)
    return packed.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Makes a folder of what `pack` gave, and writes nothing outside it."""
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")
