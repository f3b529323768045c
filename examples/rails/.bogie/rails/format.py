"""Formats each JSON file that the agent has changed, and tells it of one that is broken."""

import json
import sys
from pathlib import Path

broken: list[str] = []
for path in map(Path, json.load(sys.stdin)["paths"]):
    if path.suffix == ".json" and path.is_file():
        try:
            path.write_text(json.dumps(json.loads(path.read_bytes()), indent=2) + "\n")
        except ValueError as error:
            broken.append(f"{path} is not JSON: {error}")
if broken:
    print(json.dumps({"note": "\n".join(broken)}))
