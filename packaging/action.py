"""The steps of the GitHub Action in action.yml. It needs only Python 3.10, which every hosted runner has.

A model's words and the inputs may hold anything. So no shell reads them, the log takes no workflow command
while they are printed, and the job summary has them only in code blocks.
"""

import hashlib
import http.client
import json
import os
import platform
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parent.parent
INPUTS_VARIABLE = "BOGIE_ACTION_INPUTS"
REFUSED = 2
# GitHub drops a step's summary that is over 1 MiB.
MOST_SUMMARY_BYTES = 1_000_000
# An output must fit into one variable of a later step, which holds 128 KiB.
MOST_OUTPUT_BYTES = 100_000

RUN_STATUSES = ["complete", "failed", "blocked", "exhausted", "waiting"]
STATUSES = {
    "run": RUN_STATUSES,
    "work": RUN_STATUSES,
    "verify": ["proven", "unproven", "altered", "failing", "unknown"],
}
# The inputs that only some commands take.
COMMANDS_OF_INPUT = {
    "task": ["run"],
    "backlog": ["work"],
    "model": ["run", "work"],
    "max-cost": ["run", "work"],
    "timeout": ["run", "work"],
}

Json = dict[str, Any]


class Refusal(Exception):
    """An input or the runner is wrong, and Bogie was not started."""


@dataclass(frozen=True)
class Inputs:
    """The inputs of action.yml. One that was not given is empty."""

    command: str = ""
    task: str = ""
    backlog: str = ""
    check: str = ""
    base: str = ""
    model: str = ""
    max_cost: str = ""
    timeout: str = ""
    flags: str = ""
    accept: str = ""
    working_directory: str = ""
    package: str = ""
    package_sha256: str = ""

    @staticmethod
    def read() -> "Inputs":
        given = {name.lower(): text.strip() for name, text in json.loads(os.environ[INPUTS_VARIABLE]).items()}
        known = [field.name.replace("_", "-") for field in fields(Inputs)]
        # GitHub only warns of an unknown input, and a misspelt `max-cost` would leave the run with no limit.
        for name in given:
            if name not in known:
                raise Refusal(f"There is no input `{name}`. The inputs are: {', '.join(known)}.")
        inputs = Inputs(**{name.replace("-", "_"): text for name, text in given.items()})
        if inputs.command not in STATUSES:
            raise Refusal(f"`command` must be run, work or verify, and not '{inputs.command}'.")
        for name, commands in COMMANDS_OF_INPUT.items():
            if given.get(name) and inputs.command not in commands:
                raise Refusal(f"`{name}` does not apply to the command `{inputs.command}`.")
        inputs.check_command()
        inputs.check_package()
        return inputs

    def check_command(self) -> None:
        flags = {word.split("=")[0] for word in self.flag_words()}
        if self.command == "run" and not self.task and "--task-file" not in flags:
            raise Refusal("The command `run` needs `task`.")
        if self.command == "work" and not self.backlog and not flags & {"--issues", "--plan"}:
            raise Refusal("The command `work` needs `backlog`, or --issues or --plan in `flags`.")
        for flag in ["--detach", "--json", "--events", "--markdown", "--help", "-h"]:
            if flag in flags:
                raise Refusal(f"`flags` cannot have {flag}, because the Action waits for Bogie's JSON.")
        for status in self.accepted():
            if status not in STATUSES[self.command]:
                raise Refusal(f"`accept` takes {', '.join(STATUSES[self.command])}, and not '{status}'.")
        if not Path(self.working_directory).is_dir():
            raise Refusal(f"`working-directory` names no folder: {self.working_directory}")

    def check_package(self) -> None:
        if self.package_sha256 and not self.package:
            raise Refusal("`package-sha256` needs `package`.")
        if self.package and not self.package_name().endswith((".deb", ".tar.gz")):
            raise Refusal("`package` must name a .deb or a .tar.gz.")
        if self.package_is_url() and not self.package_sha256:
            raise Refusal("A `package` that is a URL needs `package-sha256`, which is in SHA256SUMS.")
        if self.package and not self.package_is_url() and not Path(self.package).is_file():
            raise Refusal(f"`package` names no file: {self.package}")

    def package_is_url(self) -> bool:
        return self.package.startswith(("https://", "http://"))

    def package_name(self) -> str:
        return Path(urllib.parse.urlsplit(self.package).path if self.package_is_url() else self.package).name

    def flag_words(self) -> list[str]:
        try:
            return shlex.split(self.flags)
        except ValueError as error:
            raise Refusal(f"`flags` cannot be split into words: {error}.") from error

    def accepted(self) -> list[str]:
        return self.accept.replace(",", " ").split()

    def arguments(self) -> list[str]:
        """Bogie's arguments. With `=` and `--`, a value that begins with a dash is not taken for a flag."""
        options = [("check", line.strip()) for line in self.check.split("\n")]
        options += [("base", self.base), ("model", self.model)]
        options += [("max-cost", self.max_cost), ("timeout", self.timeout)]
        words = [self.command, "--json", *(f"--{name}={value}" for name, value in options if value)]
        words += self.flag_words()
        if self.task:
            words += ["--", "-"]
        if self.backlog:
            words += ["--", self.backlog]
        return words


def annotate(level: str, message: str) -> None:
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    print(f"::{level} title=Bogie::{escaped}", flush=True)


@contextmanager
def workflow_commands_stopped() -> Iterator[None]:
    """Programs inside must print to standard output alone: the runner keeps no order between two streams."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"\n::{token}::", flush=True)


def append(variable: str, text: str) -> None:
    """Adds to one of the files through which a step talks to the runner."""
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def cut(text: str, most_bytes: int) -> str:
    encoded = text.encode()
    if len(encoded) <= most_bytes:
        return text
    return encoded[:most_bytes].decode(errors="ignore") + " [cut here]"


def set_outputs(outputs: dict[str, str]) -> None:
    for name, value in outputs.items():
        delimiter = secrets.token_hex(16)
        append("GITHUB_OUTPUT", f"{name}<<{delimiter}\n{cut(value, MOST_OUTPUT_BYTES)}\n{delimiter}\n")


def call(words: list[str], failure: str, environment: dict[str, str] | None = None) -> None:
    try:
        subprocess.run(words, check=True, stderr=subprocess.STDOUT, env=environment)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Refusal(f"{failure} ({error})") from error


def cache_folder() -> Path:
    return Path(os.environ["RUNNER_TEMP"], "bogie-package")


def source_hash() -> str:
    """A hash of the Action's own files. `hashFiles` sees only the workspace, and a branch's name can move."""
    digest = hashlib.sha256()
    for folder, subfolders, names in os.walk(SOURCE):
        subfolders[:] = sorted(set(subfolders) - {".git", "target", "node_modules"})
        for path in filter(Path.is_file, (Path(folder, name) for name in sorted(names))):
            digest.update(bytes(path.relative_to(SOURCE)) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def prepare() -> int:
    """Refuses wrong inputs before a build that takes many minutes, and names the build's cache."""
    if sys.platform != "linux":
        raise Refusal("Bogie runs only on Linux runners.")
    if not Inputs.read().package:
        key = f"bogie-{platform.machine()}-{source_hash()}"
        set_outputs({"cache-key": key, "cache-folder": str(cache_folder())})
    return 0


def build() -> int:
    """Builds the .deb, because its AppArmor profile is what opens namespaces on Ubuntu's runners."""
    if not shutil.which("cargo"):
        raise Refusal("Building Bogie needs Rust, and `cargo` is missing. Install Rust, or give `package`.")
    with tempfile.TemporaryDirectory(dir=os.environ["RUNNER_TEMP"]) as target:
        # The job's settings for Rust are meant for the user's project, and its keys for Bogie alone.
        left_out = re.compile(r"^RUSTFLAGS$|^RUSTUP_TOOLCHAIN$|^CARGO_(BUILD|PROFILE)_|_API_KEY$|^GH_TOKEN$")
        environment = {name: value for name, value in os.environ.items() if not left_out.search(name)}
        environment["CARGO_TARGET_DIR"] = target
        words = [str(SOURCE / "scripts/package"), "--out", str(cache_folder()), "deb"]
        call(words, "Bogie could not be built; the log says why.", environment)
    return 0


def download(url: str, path: Path) -> None:
    try:
        with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
            shutil.copyfileobj(response, file)
    except (ValueError, http.client.InvalidURL) as error:
        # This error would repeat the URL, which may hold a token.
        raise Refusal("`package` is not a valid URL.") from error
    except (OSError, http.client.HTTPException) as error:
        raise Refusal(f"`package` could not be downloaded: {error}") from error


def find_package(inputs: Inputs, folder: Path) -> Path:
    if not inputs.package:
        for built in cache_folder().glob("*.deb"):
            return built
        raise Refusal("The cached build has no .deb. Delete the repository's cache that is named bogie-….")
    package = Path(inputs.package).absolute()
    if inputs.package_is_url():
        package = folder / inputs.package_name()
        download(inputs.package, package)
    checksum = hashlib.sha256(package.read_bytes()).hexdigest()
    if inputs.package_sha256 and inputs.package_sha256.lower() != checksum:
        raise Refusal(f"The checksum of `package` is {checksum}, which is not `package-sha256`.")
    return package


def install(package: Path, folder: Path) -> Path:
    """Installs a package, puts the program on the PATH of later steps, and returns its path."""
    if package.suffix == ".deb":
        as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        failure = "The .deb could not be installed. It needs dpkg, git and sudo; a tarball needs no sudo."
        call([*as_root, "dpkg", "--install", str(package)], failure)
        return Path("/usr/bin/bogie")
    call(["tar", "-xzf", str(package), "-C", str(folder), "--strip-components=1"], "`package` is damaged.")
    program = folder / "bin/bogie"
    call([str(program), "--version"], "`package` is not Bogie's tarball for this runner's architecture.")
    append("GITHUB_PATH", f"{program.parent}\n")
    return program


def run_bogie(program: Path, inputs: Inputs, json_file: Path) -> int:
    # The agent's commands inherit the environment, and have no use for the inputs or the runner's files.
    left_out = {INPUTS_VARIABLE} | {f"GITHUB_{name}" for name in ["ENV", "OUTPUT", "PATH", "STEP_SUMMARY"]}
    with json_file.open("wb") as output:
        process = subprocess.Popen(
            [str(program), *inputs.arguments()],
            cwd=Path(inputs.working_directory),
            env={name: value for name, value in os.environ.items() if name not in left_out},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=sys.stdout,
        )
    # A cancelled job signals this process alone. Bogie then ends its run, and reports it.
    for cancellation in [signal.SIGINT, signal.SIGTERM]:
        signal.signal(cancellation, lambda *_: process.terminate())
    process.communicate(inputs.task.encode())
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def write_patch(program: Path, run_id: str, path: Path) -> str:
    """Returns the path of the run's patch, or nothing if the run changed no file."""
    with path.open("wb") as patch:
        ended = subprocess.run([str(program), "diff", run_id], stdout=patch, stderr=sys.stdout, check=False)
    return str(path) if ended.returncode == 0 and path.stat().st_size else ""


def run_outputs(ending: Json) -> dict[str, str]:
    finished = [item["branch"] for item in ending["items"] if item["status"] == "complete"]
    cost = ending["usage"]["cost_usd"]
    result = "" if ending["result"] is None else ending["result"]
    return {
        "status": ending["status"],
        "result": result if isinstance(result, str) else json.dumps(result),
        "run-id": ending["id"],
        "cost-usd": "" if cost is None else f"{cost:.4f}",
        "branches": "\n".join(dict.fromkeys(filter(None, [ending["branch"], *finished]))),
    }


def section(title: str, text: str) -> str:
    """A part of the job summary. Its text is an indented code block, which no line of it can end."""
    if not text.strip():
        return ""
    return f"## {title}\n\n" + "".join(f"    {line}\n" for line in text.splitlines()) + "\n"


def run_summary(run_id: str) -> str:
    """The run's own report, which also has all foreign text in indented code blocks."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    home = Path(os.environ.get("BOGIE_HOME") or data / "bogie")
    try:
        return (home / "runs" / run_id / "report.md").read_text(encoding="utf-8")
    except OSError as error:
        return section("The run's report is missing", str(error))


def verification_summary(status: str, found: Json) -> str:
    checks = []
    exam = set()
    for proof in found["proofs"]:
        checks.append(f"{proof['subject']}: {proof.get('finding') or 'unknown'}\n{proof.get('reason', '')}")
        if not proof["passed"]:
            checks.append(proof["detail"])
        exam.update(proof.get("exam_changes", []))
    weakened = [f"{test['name']} in {test['file']} was {test['change']}" for test in found["weakened_tests"]]
    return (
        f"# Verification: {status}\n\n"
        + section("Checks", "\n".join(checks) or found["reason"])
        + section("Changed files that decide the checks", "\n".join(sorted(exam)))
        + section("Tests that check less than before", "\n".join(weakened))
        + section("Warnings", "\n".join(found["warnings"]))
    )


def run() -> int:
    """Installs Bogie, runs the command, and reports to the runner. Returns the step's exit code."""
    inputs = Inputs.read()
    folder = Path(tempfile.mkdtemp(prefix="bogie-", dir=os.environ["RUNNER_TEMP"]))
    json_file = folder / "result.json"
    with workflow_commands_stopped():
        program = install(find_package(inputs, folder), folder)
        code = run_bogie(program, inputs, json_file)
    try:
        ending = json.loads(json_file.read_bytes())
    except ValueError:
        return report_no_result(code)
    # A command that was refused, or that failed before it had a result, prints only these two.
    if set(ending) == {"status", "reason"}:
        return report_no_result(code)

    outputs = {"exit-code": str(code), "reason": ending["reason"] or "", "json-file": str(json_file)}
    if inputs.command == "verify":
        outputs["status"] = ending["finding"] or "unknown"
        summary = verification_summary(outputs["status"], ending)
        # With --json, `verify` has printed nothing of its finding to the log.
        with workflow_commands_stopped():
            print(summary)
    else:
        outputs |= run_outputs(ending)
        summary = run_summary(ending["id"])
    if inputs.command == "run":
        with workflow_commands_stopped():
            outputs["patch-file"] = write_patch(program, ending["id"], folder / "changes.patch")
    set_outputs(outputs)
    append("GITHUB_STEP_SUMMARY", cut(summary, MOST_SUMMARY_BYTES))

    if code == 0:
        return 0
    accepted = outputs["status"] in inputs.accepted()
    annotate("warning" if accepted else "error", f"{outputs['status']}: {cut(outputs['reason'], 1000)}")
    return 0 if accepted else code


def report_no_result(code: int) -> int:
    status = {REFUSED: "refused", 130: "cancelled"}.get(code, "failed")
    reason = f"Bogie exited with {code} and gave no result. The step's log says why."
    set_outputs({"status": status, "exit-code": str(code), "reason": reason})
    append("GITHUB_STEP_SUMMARY", f"# Bogie: {status}\n\n{reason}\n")
    annotate("error", f"{status}: {reason}")
    return code or 1


def main() -> int:
    steps = {"prepare": prepare, "build": build, "run": run}
    try:
        return steps[sys.argv[1]]()
    except Refusal as refusal:
        annotate("error", str(refusal))
        return REFUSED


if __name__ == "__main__":
    sys.exit(main())
