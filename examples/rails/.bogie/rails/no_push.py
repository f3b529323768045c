"""Forbids `git push`."""

import json
import re
import sys

command: str = json.load(sys.stdin)["arguments"].get("command", "")
if re.search(r"\bgit\s+push\b", command):
    print(json.dumps({"decision": "deny", "reason": "a person publishes"}))
