"""Installs Bogie in a task's container, runs it there, and gives Harbor its records."""

import json
import os
import shlex
import shutil
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, override

from harbor.agents.agent_auth_resolution import ResolvedModelConnection, require_api_key_for_default_endpoint
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, NonZeroAgentExitCodeError
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext

from . import home
from .options import Options
from .provider import CONNECTION, FAILURES

PROGRAM = "/usr/local/bin/bogie"
# Harbor makes this folder.
INSTALLED = "/installed-agent"
HOME = f"{INSTALLED}/bogie"
TASK = f"{HOME}/task"
BOGIE = f"BOGIE_HOME={HOME} BOGIE_CONFIG={HOME} {PROGRAM}"
# Complete, blocked, exhausted and waiting: the agent has had its say, and the verifier judges the rest.
OUTCOMES = (0, 3, 4, 5)
BLOCKED = 3


class Bogie(BaseInstalledAgent):
    """One `bogie run`, or one flow, for each instruction."""

    capabilities = AgentCapabilities(atif=True, base_url=True, native_config=True, reasoning_effort=True)
    options_model = Options
    options: Options
    MODEL_CONNECTION = CONNECTION
    ERROR_PATTERNS = FAILURES

    @staticmethod
    @override
    def name() -> str:
        return "bogie"

    @classmethod
    @override
    def check_model_credentials(
        cls,
        connection: ResolvedModelConnection,
        *,
        kwargs: dict[str, Any],
        env: Mapping[str, str],
        explicit_env: Mapping[str, str] | None = None,
    ) -> None:
        # Whoever gives a whole home names its keys too, and its providers may be unknown to Harbor.
        if not kwargs.get("home"):
            require_api_key_for_default_endpoint(connection, cls.name())

    @override
    def get_version_command(self) -> str:
        return f"{PROGRAM} --version"

    @override
    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    @override
    async def install(self, environment: BaseEnvironment) -> None:
        await environment.upload_file(self.options.program(), f"{INSTALLED}/program")
        # Running it shows at once if it was built for another machine.
        await self.exec_as_root(
            environment,
            f"mkdir -p /usr/local/bin && mv {INSTALLED}/program {PROGRAM} && chmod 755 {PROGRAM}"
            f" && {self.get_version_command()}",
        )

    @override
    async def configure(self, environment: BaseEnvironment) -> None:
        if not self.model_name:
            raise ValueError("name a model with -m PROVIDER/NAME")
        with tempfile.TemporaryDirectory() as folder:
            config = self.config_source
            if self.options.home:
                shutil.copytree(self.options.home, Path(folder, "bogie"))
                config = config or Path(self.options.home, "config.toml")
            home.fill(Path(folder, "bogie"), config, self._script(), self.options.flow_file())
            # Its mode is copied too.
            Path(folder).chmod(0o755)
            await environment.upload_dir(folder, INSTALLED)
        user = environment.default_user or (await self.exec_as_agent(environment, "id -u")).stdout.split()[-1]
        await self.exec_as_root(environment, f"chown -R {shlex.quote(str(user))} {HOME}")

    @override
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        task = self.render_instruction(instruction)
        if self.options.flow and not self.options.flow_words:
            task = json.dumps(self.options.flow_input | {"task": task}, ensure_ascii=False)
        await self._upload_config_text(environment, content=task, remote_path=TASK, filename="task")

        run_id = uuid.uuid4().hex[:8]
        command = f"{self._command(run_id)} 2>{self._log('bogie.txt')}"
        key = {name: value for name, value in self.model_connection.env.items() if name.endswith("_API_KEY")}
        if self.options.home:
            key.clear()
        key |= {name: os.environ[name] for name in self.options.variables}
        try:
            # Not `exec_as_agent`, which logs the ends of the key and takes any exit but 0 for an error.
            result = await environment.exec(command, env=key)
        finally:
            await self._close(environment, run_id)
        if error := await self._error(environment, result):
            raise error

    @override
    def populate_context_post_run(self, context: AgentContext) -> None:
        try:
            run = json.loads((self.logs_dir / "run.json").read_bytes())
        except (OSError, ValueError):
            self.logger.warning("Bogie left no record of a run, so its spend is unknown")
            return
        usage = run["usage"]
        context.n_input_tokens = usage["input_tokens"]
        context.n_cache_tokens = usage["cached_tokens"]
        context.n_output_tokens = usage["output_tokens"]
        context.cost_usd = usage["cost_usd"]
        context.metadata = {name: run[name] for name in ("status", "reason", "turns")}
        context.metadata["unconfirmed_tokens"] = usage["unconfirmed_tokens"]

    def _command(self, run_id: str) -> str:
        options = self.options
        flags = ["--json", "--id", run_id, "--sandbox", "on" if options.sandbox else "off"]
        flags += ["--model", f"script/{HOME}/{home.SCRIPT}" if self._script() else str(self.model_name)]
        # The container is thrown away: nobody will undo the run or recall its lessons.
        flags += ["--without", "checkpoints", "--without", "reflections"]
        if not options.sandbox:
            # The verifier may need a server that the agent has started.
            flags += ["--set", "sandbox.keep_processes=true"]
        if (url := self.model_connection.user_supplied_base_url) and not options.home:
            flags += ["--base-url", url]
        words = f"{shlex.join(flags + shlex.split(options.flags))} {self.build_cli_flags()}"
        if not options.flow:
            return f"{BOGIE} run {words} --task-file {TASK}"
        flow = f"{HOME}/{home.FLOWS}/{file.name}" if (file := options.flow_file()) else options.flow
        flow = f"{HOME}/{flow}" if options.has_in_home(flow) else flow
        inputs = shlex.join(options.flow_words)
        return f'{BOGIE} flow run {words} {shlex.quote(flow)} -- "$(cat {TASK})" {inputs}'

    async def _close(self, environment: BaseEnvironment, run_id: str) -> None:
        """Ends the run and writes its records.

        At its time limit Harbor only stops waiting, and Bogie would go on spending beside the verifier.
        A flow's finished work is graded then, as it is at a limit of Bogie's own.
        """
        script = f"""
            {BOGIE} stop {run_id} --merge-finished
            for _ in $(seq 100); do
                {BOGIE} show {run_id} --json | grep -q '"status":"running"' || break
                sleep 0.2
            done
            keep() {{ {BOGIE} show {run_id} "$1" >"$2" || rm -f "$2"; }}
            keep --json {self._log("run.json")}
            keep --atif {self._log("trajectory.json")}
            keep --events {self._log("journal.jsonl")}
            cd {HOME}/runs/{run_id} || exit
            find . -name scratch -prune -o -name journal.jsonl -print | while read -r journal; do
                mkdir -p {self._log("run")}/"${{journal%/*}}" && cat "$journal" >{self._log("run")}/"$journal"
            done
        """
        try:
            await environment.exec(script, timeout_sec=120)
        # Back ends raise what they like, and a lost record must not hide how the run ended.
        except Exception:
            self.logger.exception("Cannot collect Bogie's records")

    async def _error(self, environment: BaseEnvironment, result: ExecResult) -> Exception | None:
        """The failure that ended a run, unless the ending was the agent's own."""
        code = result.return_code
        # A flow whose agent loses its provider ends blocked. So may one whose agent merely says "HTTP 404".
        if code in OUTCOMES and not (code == BLOCKED and self.options.flow):
            return None
        # With no reason, it was killed or never started.
        reason = _reason(result) or (await environment.exec(f"tail -n 8 {self._log('bogie.txt')}")).stdout
        error = self._classify_exec_error("bogie", ExecResult(return_code=code, stderr=reason))
        if code != BLOCKED:
            return error
        if type(error) is NonZeroAgentExitCodeError:
            return None
        steps = await environment.exec(f"""grep -qF '"status":"failed"' {self._log("journal.jsonl")}""")
        return error if steps.return_code == 0 else None

    def _script(self) -> Path | None:
        provider, _, name = (self.model_name or "").partition("/")
        if provider != "script":
            return None
        return Path(self.options.home or "", name) if self.options.has_in_home(name) else Path(name)

    def _log(self, name: str) -> str:
        return shlex.quote(str(self.environment_logs_dir / name))


def _reason(result: ExecResult) -> str | None:
    # The container engine may print lines of its own beside that of --json.
    for line in (result.stdout or "").split("\n"):
        with suppress(ValueError, LookupError, TypeError):
            return str(json.loads(line)["reason"])
    return None
