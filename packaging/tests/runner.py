"""Plays the steps of action.yml as GitHub's runner does. It knows only the syntax that the file uses."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from support import PATIENCE, TOP

ACTION = yaml.safe_load((TOP / "action.yml").read_text())


@dataclass
class Job:
    """What one use of the Action left behind."""

    code: int = 0
    log: str = ""
    summary: str = ""
    added_path: str = ""
    outputs: dict = field(default_factory=dict)
    steps_run: list = field(default_factory=list)

    def workflow_commands(self):
        """The lines of the log that the runner would obey, apart from those that stop and resume that."""
        commands, resume = [], None
        for line in map(str.strip, self.log.splitlines()):
            if resume:
                resume = None if line == resume else resume
            elif line.startswith("::stop-commands::"):
                resume = f"::{line.removeprefix('::stop-commands::')}::"
            elif line.startswith("::") or "##[" in line:
                commands.append(line)
        assert resume is None, "workflow commands were left stopped"
        return commands


def parse_outputs(text):
    outputs = {}
    while text:
        match = re.match(r"([\w-]+)<<(\w+)\n(.*?)\n\2\n", text, re.DOTALL)
        outputs[match[1]] = match[3]
        text = text[match.end() :]
    return outputs


class Runner:
    def __init__(self, folder, workspace):
        self.folder, self.workspace = folder, workspace
        self.action_path = TOP
        # Called with the process of the step that runs Bogie.
        self.while_running = lambda process: None

    def use(self, inputs):
        temporary = self.folder / "temporary"
        shutil.rmtree(temporary, ignore_errors=True)
        temporary.mkdir(parents=True)
        self.inputs = dict.fromkeys(ACTION["inputs"], "") | {name: str(text) for name, text in inputs.items()}
        self.step_outputs = {}
        job = Job()
        for step in ACTION["runs"]["steps"]:
            if job.code == 0 and self.holds(step.get("if")):
                job.steps_run.append(step["name"])
                outputs = self.use_cache(step) if "uses" in step else self.run_script(step, job, temporary)
                self.step_outputs[step.get("id")] = outputs
        job.outputs = {name: self.expand(output["value"]) for name, output in ACTION["outputs"].items()}
        return job

    def value(self, expression):
        if expression == "toJSON(inputs)":
            return json.dumps(self.inputs, indent=2, ensure_ascii=False)
        step, name = re.fullmatch(r"steps\.(\w+)\.outputs\.([\w-]+)", expression).groups()
        return self.step_outputs.get(step, {}).get(name, "")

    def expand(self, text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: self.value(match[1]), text)

    def holds(self, condition):
        tests = [test.split(" != ") for test in condition.split(" && ")] if condition else []
        return all(self.value(expression) != literal.strip("'") for expression, literal in tests)

    def use_cache(self, step):
        stored = self.folder / "cache" / self.expand(step["with"]["key"])
        path = self.expand(step["with"]["path"])
        if step["uses"].startswith("actions/cache/save@"):
            shutil.copytree(path, stored)
            return {}
        assert step["uses"].startswith("actions/cache/restore@")
        if not stored.exists():
            return {}
        shutil.copytree(stored, path)
        return {"cache-hit": "true"}

    def run_script(self, step, job, temporary):
        folder = Path(tempfile.mkdtemp(dir=temporary))
        files = {name: folder / name for name in ["GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY"]}
        for path in files.values():
            path.touch()
        environment = os.environ | files | {"RUNNER_TEMP": temporary, "GITHUB_ACTION_PATH": self.action_path}
        environment |= {name: self.expand(text) for name, text in step.get("env", {}).items()}
        process = subprocess.Popen(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", self.expand(step["run"])],
            cwd=self.workspace,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        if step.get("id") == "run":
            self.while_running(process)
        log, errors = process.communicate(timeout=PATIENCE)
        assert errors == "", "standard error may be read after workflow commands have resumed"
        job.code = process.returncode
        job.log += log
        job.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        job.added_path += files["GITHUB_PATH"].read_text()
        return parse_outputs(files["GITHUB_OUTPUT"].read_text())
