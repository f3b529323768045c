#!/usr/bin/env python3
"""Print the licences of the crates in the static binary, which a package must carry."""

import json
import platform
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
TARGET = f"{platform.machine()}-unknown-linux-musl"
NOTICE = re.compile(r"(licen[cs]e|copying|copyright|notice)([-._].*)?", re.IGNORECASE)


def cargo(*words: str) -> str:
    return subprocess.check_output(["cargo", *words, "--locked", "--quiet"], cwd=TOP, text=True)


def main() -> None:
    edges = "--edges=normal,no-proc-macro"
    tree = cargo("tree", "--package=bogie-cli", edges, f"--target={TARGET}", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", TARGET))
    sys.stdout.write("Bogie holds Rust's standard library (MIT OR Apache-2.0), musl (MIT)\n")
    sys.stdout.write("and the crates below.\n\n")
    users: dict[str, list[str]] = defaultdict(list)
    for crate in metadata["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            name, folder = f"{crate['name']} {crate['version']}", Path(crate["manifest_path"]).parent
            sys.stdout.write(f"{name}: {crate['license']}\n")
            # A crate that wraps a C library has that library's licence one folder down.
            for file in sorted([*folder.glob("*"), *folder.glob("*/*")]):
                if file.is_file() and NOTICE.fullmatch(file.name) and file.suffix != ".rs":
                    users[file.read_text(errors="replace").strip()].append(name)
    for text, names in users.items():
        sys.stdout.write(f"\n{'=' * 80}\n{', '.join(dict.fromkeys(names))}\n{'=' * 80}\n{text}\n")


if __name__ == "__main__":
    main()
