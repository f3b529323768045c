#!/usr/bin/env python3
"""Run Bogie and its peers on the yardstick, side by side, and print medians as a table.

    race.py --bogie target/release/bogie --turns 50 floor codex pi

Peers are installed on first use, with npm or pip. Each run has a network namespace with only
loopback (needs root and iproute2), a clean environment and a home of its own that has been
through one run. `floor` is the least that a client can do. Codex runs with its sandbox off.
"""

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

Json = dict[str, Any]
HERE = Path(__file__).resolve()
CACHE = Path(os.environ.get("RACE_CACHE", Path(tempfile.gettempdir()) / "bogie-peers"))
NPM = {"codex": "@openai/codex", "pi": "@earendil-works/pi-coding-agent", "opencode": "opencode-ai"}
PIP = {"mini": "mini-swe-agent", "openjiuwen": "openjiuwen"}
OPENJIUWEN_DRIVER = """
import asyncio, os, sys
from openjiuwen.core.foundation.llm import init_model
from openjiuwen.core.runner import Runner
from openjiuwen.harness.subagents.code_agent import create_code_agent
async def main(url, task):
    model = init_model(provider="OpenAI", model_name="scripted", api_key="dummy", api_base=url)
    agent = create_code_agent(model, workspace=os.getcwd(), language="en", max_iterations=10000)
    await Runner.start()
    await Runner.run_agent(agent, {"query": task}, session="race")
    await Runner.stop()
asyncio.run(main(*sys.argv[1:]))
"""


def install(peer: str) -> None:
    folder = CACHE / peer
    if (folder / "ready").exists() or peer not in NPM | PIP:
        return
    folder.mkdir(parents=True, exist_ok=True)
    if peer in NPM:
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, NPM[peer]], check=True)
    else:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", PIP[peer]], check=True)
    (folder / "ready").touch()


def floor(url: str, task: str) -> NoReturn:
    server = http.client.HTTPConnection(url.split("/")[2])
    shape = {"properties": {"command": {"type": "string"}}, "required": ["command"]}
    tools = [{"type": "function", "function": {"name": "bash", "parameters": shape}}]
    messages: list[Json] = [{"role": "user", "content": task}]
    while True:
        server.request(
            "POST", "/v1/chat/completions", json.dumps({"messages": messages, "tools": tools}).encode()
        )
        messages.append(json.load(server.getresponse())["choices"][0]["message"])
        for call in messages[-1].get("tool_calls") or sys.exit():
            command = json.loads(call["function"]["arguments"])["command"]
            output = subprocess.run(
                ["bash", "-c", command], capture_output=True, text=True, check=False
            ).stdout
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


def template(peer: str, bogie: Path | None) -> list[str]:
    """The yardstick's arguments for one peer. Settings that hold the URL go through `sh`."""
    folder = CACHE / peer
    modules = folder / "node_modules"
    if peer == "bogie":
        return ["--", str(bogie), "run", "{task}", "--model", "compatible/scripted", "--base-url", "{url}"]
    if peer == "floor":
        return ["--", sys.executable, "-S", str(HERE), "--as-floor", "{url}", "{task}"]
    if peer == "codex":
        settings = (
            "model=scripted model_provider=y approval_policy=never analytics.enabled=false "
            "features.plugins=false features.apps=false model_providers.y.name=y "
            "model_providers.y.base_url={url} model_providers.y.env_key=OPENAI_API_KEY "
            "model_providers.y.wire_api=responses"
        )
        native = next(modules.glob("@openai/codex-linux-*/vendor/*/bin/codex"))
        flags = [word for setting in settings.split() for word in ("-c", setting)]
        return ["--", str(native), "exec", "--json", "--sandbox", "danger-full-access", *flags, "{task}"]
    if peer == "pi":
        provider: Json = {
            "baseUrl": "{url}",
            "api": "openai-completions",
            "apiKey": "dummy",
            "models": [{"id": "scripted"}],
        }
        launch = 'mkdir -p ~/.pi/agent; echo "$0" > ~/.pi/agent/models.json; exec "$@"'
        pi = [str(modules / ".bin/pi"), "--offline", "--provider", "y", "--model", "scripted", "-p", "{task}"]
        return ["--", "sh", "-c", launch, json.dumps({"providers": {"y": provider}}), *pi]
    if peer == "opencode":
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": "{url}", "apiKey": "dummy"},
            "models": {"scripted": {"limit": {"context": 128000, "output": 16000}}},
        }
        config = json.dumps(
            {"autoupdate": False, "share": "disabled", "model": "y/scripted", "provider": {"y": provider}}
        )
        env = ["env", "OPENCODE_DISABLE_MODELS_FETCH=1", "PWD={repo}", f"OPENCODE_CONFIG_CONTENT={config}"]
        return [
            "--",
            *env,
            str(modules / "opencode-linux-x64/bin/opencode"),
            "run",
            "--pure",
            "--format",
            "json",
            "{task}",
        ]
    if peer == "mini":
        env = ["env", "MSWEA_CONFIGURED=true", "MSWEA_COST_TRACKING=ignore_errors", "OPENAI_API_BASE={url}"]
        mini = [str(folder / "bin/mini"), "-m", "openai/scripted", "-y", "--exit-immediately", "-t", "{task}"]
        return ["--finish-command", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", "--", *env, *mini]
    return ["--", str(folder / "bin/python"), "-c", OPENJIUWEN_DRIVER, "{url}", "{task}"]


def lap(arguments: list[str], home: Path, turns: int) -> Json:
    home.mkdir(exist_ok=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "OPENAI_API_KEY": "dummy"}
    env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    offline = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    yardstick = [
        sys.executable,
        str(HERE.with_name("yardstick.py")),
        "--turns",
        str(turns),
        "--timeout",
        "300",
    ]
    report: Json = json.loads(subprocess.check_output([*offline, *yardstick, *arguments], env=env))
    if report["exit_code"] != 0 or report["outputs_returned"] != turns:
        raise SystemExit(f"{home.name} did not finish the course: {report}")
    return report | {
        "gap_ms": report["gap_ms"]["median"],
        "late_gap_ms": report["gap_ms_last_tenth"]["median"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peers", nargs="+", choices=["floor", *NPM, *PIP])
    parser.add_argument("--bogie", type=lambda path: Path(path).resolve())
    parser.add_argument("--turns", type=int, default=50)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    field = ["bogie"] * bool(args.bogie) + args.peers
    for peer in field:
        install(peer)
    with tempfile.TemporaryDirectory() as homes:
        rounds = [
            {peer: lap(template(peer, args.bogie), Path(homes, peer), turns) for peer in field}
            for turns in [1, *[args.turns] * args.runs]
        ][1:]
    columns = ["first_request_ms", "gap_ms", "late_gap_ms", "cpu_s", "peak_rss_mb", "first_request_bytes"]
    medians = {
        peer: {c: statistics.median(laps[peer][c] for laps in rounds) for c in columns} for peer in field
    }
    if args.json:
        return print(json.dumps(medians))
    for row in (
        ["harness", *columns],
        ["---"] * 7,
        *([peer, *figures.values()] for peer, figures in medians.items()),
    ):
        print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    floor(*sys.argv[2:]) if sys.argv[1:2] == ["--as-floor"] else main()
