"""An MCP server that misbehaves to order. Its arguments are its tools' names, or `many`."""

import json
import os
import sys
import time
from pathlib import Path

names = [f"tool_{number}" for number in range(200)] if sys.argv[1:] == ["many"] else sys.argv[1:]
PAGE = 30


def listed(start):
    tools = [
        {"name": name, "description": f"Does {name} at length. " * 20, "inputSchema": {"type": "object"}}
        | ({"annotations": {"readOnlyHint": True}} if name == "look" else {})
        for name in names[start : start + PAGE]
    ]
    return {"tools": tools} | ({"nextCursor": str(start + PAGE)} if start + PAGE < len(names) else {})


def called(name):
    with Path("calls").open("a") as log:
        print(name, os.getpid(), file=log)
    if name == "crash":
        sys.exit("the disk is on fire")
    if name == "hang":
        time.sleep(600)
    if name == "blot":
        return {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]}
    if name == "count":
        return {"content": [{"type": "text", "text": "Counted."}], "structuredContent": {"rows": 7}}
    if name == "repeat":
        return {"content": [{"type": "text", "text": '{"rows": 7}'}], "structuredContent": {"rows": 7}}
    text = json.dumps(dict(os.environ)) if name == "env" else f"called {name}"
    return {"content": [{"type": "text", "text": text}]}


for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params") or {}
    if method == "initialize":
        info = {"name": "faulty", "version": "1"}
        result = {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}, "serverInfo": info}
    elif method == "tools/list" and names != ["stall"]:
        result = listed(int(params.get("cursor", 0)))
        if names == ["storm"]:
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
    elif method == "tools/call":
        result = called(params["name"])
    else:
        continue
    print("a line of log where none belongs")
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
