"""Shows on the desktop how the run ended."""

import json
import subprocess
import sys

event: dict[str, str] = json.load(sys.stdin)
subprocess.run(["notify-send", "Bogie", f"{event['run']} is {event['status']}"], check=True)
