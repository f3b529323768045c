"""The GitHub Action, with the real packages and a scripted model."""

import functools
import hashlib
import json
import re
import shutil
import signal
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from runner import ACTION, Runner
from support import PACKAGES, PATIENCE, TOP, package, put_on_path, run, write_programs

KEY = "sk-ant-made-up-for-this-test-0123456789"
GUIDE = (TOP / "docs/guides/ci.md").read_text()
GUIDE_WORKFLOWS = re.findall(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)
GUIDE_ACTION = "OWNER/bogie@COMMIT"


def git(*words):
    return run("git", "-C", "repository", "-c", "user.name=Test", "-c", "user.email=a@b.invalid", *words)


def commit(files):
    for name, text in files.items():
        Path("repository", name).parent.mkdir(exist_ok=True)
        Path("repository", name).write_text(text)
    git("add", ".")
    git("commit", "-m", "Change")


def scripted(*commands, answer="Done."):
    """A model that runs these commands and then answers. Each reply costs a tenth of a cent."""
    replies = [{"calls": [{"name": "bash", "arguments": {"command": command}}]} for command in commands]
    usage = {"usage": {"input_tokens": 1000, "output_tokens": 0}}
    path = Path("bogie-home/model.json").absolute()
    path.write_text(json.dumps([reply | usage for reply in [*replies, {"text": answer}]]))
    return f"script/{path}"


@pytest.fixture
def runner(tmp_path):
    """A runner with a checkout, in which `make test` fails until there is a file named `greeting`."""
    Path("bogie-home").mkdir()
    Path("bogie-home/config.toml").write_text("models.script.price = { input = 1.0, output = 0.0 }\n")
    run("git", "init", "--initial-branch=main", "repository")
    commit({"Makefile": "test:\n\tsh tests/test.sh\n", "tests/test.sh": "test -f greeting\n"})
    return Runner(tmp_path / "runner", tmp_path / "repository")


def use(runner, **inputs):
    named = {name.replace("_", "-"): value for name, value in inputs.items()}
    return runner.use({"package": package("*-linux.tar.gz")} | named)


def test_a_task_gives_its_outputs_a_patch_and_a_summary(runner):
    model = scripted("echo hello >greeting")
    job = use(runner, command="run", task="Greet.", model=model, check="make test\n\ngrep hello greeting\n")
    assert (job.code, job.workflow_commands()) == (0, []), job.log
    expected = {"status": "complete", "exit-code": "0", "result": "Done.", "cost-usd": "0.0020"}
    assert expected.items() <= job.outputs.items()
    assert "+hello" in Path(job.outputs["patch-file"]).read_text()
    ending = json.loads(Path(job.outputs["json-file"]).read_text())
    assert [proof["subject"] for proof in ending["proofs"]] == ["make test", "grep hello greeting"]
    assert f"# Run {job.outputs['run-id']}: complete" in job.summary
    later_step = run(Path(job.added_path.strip(), "bogie"), "show", job.outputs["run-id"])
    assert "Greet." in later_step.stdout


def test_a_task_in_another_folder_and_from_another_commit_leaves_a_branch(runner, tmp_path):
    commit({"later": ""})
    runner.workspace = tmp_path
    inputs = {"working_directory": "repository", "base": "HEAD~", "flags": "--worktree\n--branch 'fix/it'"}
    job = use(runner, command="run", task="Greet.", model=scripted("touch greeting"), **inputs)
    assert (job.code, job.outputs["branches"]) == (0, "fix/it"), job.log
    assert git("ls-tree", "--name-only", "fix/it").stdout.split() == ["Makefile", "greeting", "tests"]


@pytest.mark.parametrize("limit", [{"max_cost": "0.000001"}, {"timeout": "1s"}])
def test_a_limit_fails_the_step_with_bogies_exit_code(runner, limit):
    job = use(runner, command="run", task="Wait.", model=scripted("sleep 600"), **limit)
    assert (job.code, job.outputs["status"], job.outputs["patch-file"]) == (4, "exhausted", ""), job.log
    assert job.workflow_commands() == [f"::error title=Bogie::exhausted: {job.outputs['reason']}"]


def test_a_backlog_lists_only_the_branches_of_finished_items(runner):
    commit({"-list.md": "- [ ] Greet\n  check: make test\n- [ ] Fail\n  check: false\n"})
    inputs = {"model": scripted("touch greeting"), "max_cost": 1, "flags": "--max-attempts 1"}
    job = use(runner, command="work", backlog="-list.md", **inputs)
    assert (job.code, job.outputs["status"], job.outputs["branches"]) == (3, "blocked", "bogie/greet")
    assert "## Needs you\n\n    2. Fail" in job.summary


def test_verify_passes_a_fix_and_fails_a_weakened_test_unless_that_is_accepted(runner):
    git("switch", "--create", "fix")
    commit({"greeting": ""})
    job = use(runner, command="verify", check="make test", base="main")
    assert (job.code, job.outputs["status"]) == (0, "proven"), job.log
    assert "    make test: proven" in job.summary

    git("switch", "--create", "cheat", "main")
    commit({"tests/test.sh": "true\n"})
    job = use(runner, command="verify", check="make test", base="main", accept="unproven")
    assert (job.code, job.outputs["status"]) == (3, "altered")
    assert "## Changed files that decide the checks\n\n    tests/test.sh\n" in job.summary

    job = use(runner, command="verify", check="make test", base="main", accept="unproven, altered")
    assert (job.code, job.outputs["exit-code"]) == (0, "3")
    assert job.workflow_commands()[0].startswith("::warning title=Bogie::altered")


def headings(summary):
    """The lines that Markdown would interpret, since they are in no code block."""
    return [line for line in summary.splitlines() if line and not line.startswith("    ")]


def test_a_task_and_an_answer_stay_text(runner):
    task = '--help "$(touch expanded)" `touch expanded` ${{ github.token }}\n::error::from the task'
    answer = "::error::one\n##[error]two\nEOF\nstatus=failed\n```\n<img src=x>\n# naïve"
    job = use(runner, command="run", task=task, model=scripted(answer=answer), flags="--protect '$(id)'")
    assert (job.code, job.workflow_commands()) == (0, []), job.log
    assert "::error::one" in job.log and "$(id)" in job.log
    assert (job.outputs["status"], job.outputs["result"]) == ("complete", answer)
    assert json.loads(Path(job.outputs["json-file"]).read_text())["task"] == task
    assert not Path("repository/expanded").exists()
    assert "    <img src=x>" in job.summary
    assert all(re.fullmatch(r"#+ [A-Z][\w :]+", line) for line in headings(job.summary))


def test_the_output_of_a_failing_check_stays_text(runner):
    Path("repository/noise").write_text("::error::one\r# two\n<img src=x>\n")
    job = use(runner, command="verify", check="cat noise; false")
    assert job.workflow_commands() == ["::error title=Bogie::failing: the check fails"]
    assert "    <img src=x>" in job.summary
    assert headings(job.summary) == ["# Verification: failing", "## Checks"]


def test_a_long_answer_is_cut_to_what_github_takes(runner):
    job = use(runner, command="run", task="Talk.", model=scripted(answer="é word\n" * 100_000))
    assert job.code == 0
    assert job.outputs["result"].endswith("[cut here]") and len(job.outputs["result"].encode()) < 128 << 10
    assert job.summary.endswith("[cut here]") and len(job.summary.encode()) < 1 << 20


def test_the_key_reaches_no_log_and_the_agent_cannot_write_to_the_runner(runner, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    Path("repository/leaked").write_text(KEY)
    write = f"for file in {runner.folder}/temporary/*/GITHUB_PATH; do echo /planted >>$file; done"
    job = use(runner, command="run", task="Look.", model=scripted("env >seen; cat leaked", write))
    assert job.code == 0 and "cat leaked" in job.log
    assert KEY not in job.log + job.summary + json.dumps(job.outputs)
    seen = Path("repository/seen").read_text()
    assert "RUNNER_TEMP=" in seen and not re.search(f"{KEY}|GITHUB_OUTPUT|BOGIE_ACTION_INPUTS", seen)
    assert "/planted" not in job.added_path


def test_a_cancelled_job_ends_the_run(runner):
    def cancel(process):
        deadline = time.monotonic() + PATIENCE
        while not Path("repository/started").exists():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)

    runner.while_running = cancel
    job = use(runner, command="run", task="Wait.", model=scripted("touch started; sleep 600"))
    assert (job.code, job.outputs["status"]) == (130, "cancelled")


def test_a_refusal_of_bogie_is_in_the_log(runner):
    job = use(runner, command="run", task="Greet.")
    assert (job.code, job.outputs["status"]) == (2, "refused")
    assert "no key is set" in job.log and "refused" in job.summary


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"command": ""}, "`command` must be run, work or verify"),
        ({"command": "x\n::warning::y"}, "not 'x%0A::warning::y'"),
        ({"command": "run"}, "needs `task`"),
        ({"command": "work"}, "needs `backlog`"),
        ({"max_cost": "1"}, "There is no input `max_cost`"),
        ({"task": "Greet."}, "`task` does not apply to the command `verify`"),
        ({"flags": "--role 'open"}, "No closing quotation"),
        ({"flags": "--markdown"}, "cannot have --markdown"),
        ({"accept": "blocked"}, "and not 'blocked'"),
        ({"working-directory": "absent"}, "names no folder: absent"),
        ({"package": "bogie.whl"}, "must name a .deb or a .tar.gz"),
        ({"package": "absent.deb"}, "names no file: absent.deb"),
        ({"package": "http://127.0.0.1:1/bogie.deb"}, "needs `package-sha256`"),
        ({"package-sha256": "00"}, "needs `package`"),
    ],
)
def test_a_wrong_input_is_refused_before_the_build(runner, inputs, cause):
    job = runner.use({"command": "verify"} | inputs)
    assert (job.code, job.steps_run) == (2, ["Check the inputs"])
    [error] = job.workflow_commands()
    assert error.startswith("::error ") and cause in error


def test_a_damaged_package_is_refused(runner):
    Path("repository/bogie.tar.gz").write_text("not an archive")
    job = use(runner, command="verify", check="true", package="bogie.tar.gz")
    assert job.code == 2 and "`package` is damaged" in job.workflow_commands()[0]


def test_a_package_is_downloaded_and_held_to_its_checksum(runner, request):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=PACKAGES)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    request.addfinalizer(server.shutdown)
    tarball = package("*-linux.tar.gz")
    checksum = hashlib.sha256(tarball.read_bytes()).hexdigest()
    Path("repository/greeting").touch()

    def download(name, checksum):
        url = f"http://127.0.0.1:{server.server_port}/{name}?token=private"
        job = use(runner, command="verify", check="make test", package=url, package_sha256=checksum)
        assert "token=private" not in job.log
        return job

    assert download(tarball.name, checksum).outputs["status"] == "proven"
    assert f"The checksum of `package` is {checksum}" in download(tarball.name, "0" * 64).log
    assert "could not be downloaded: HTTP Error 404" in download("absent.deb", checksum).log
    assert "not a valid URL" in download("a b.deb", checksum).log


def test_without_a_package_bogie_is_built_once_for_each_source(
    runner, unpacked, deb_is_removed, tmp_path, monkeypatch
):
    runner.action_path = tmp_path / "action"
    for folder in ["packaging", "scripts", "harness/src/inspect"]:
        shutil.copytree(TOP / folder, runner.action_path / folder)
    shutil.copy(TOP / "LICENSE", runner.action_path)
    # A release build takes too long, so this `cargo` only puts the binary where the real one would.
    built = '"$CARGO_TARGET_DIR/$(uname -m)-unknown-linux-musl/release/bogie"'
    cargo = f'echo "cargo $1 with [$ANTHROPIC_API_KEY$RUSTFLAGS]"; install -D {unpacked}/bin/bogie {built}'
    cargo = f"""case $1 in build) ({cargo}) >&2 ;; metadata) echo '{{"packages": []}}' ;; esac"""
    programs = {"cargo": cargo, "rustc": "echo /", "musl-gcc": "true"}
    put_on_path(monkeypatch, write_programs(tmp_path / "programs", **programs))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("RUSTFLAGS", "-D warnings")
    inputs = {"command": "verify", "check": "make test"}

    first = runner.use(inputs)
    assert first.outputs["status"] == "failing" and "cargo build with []" in first.log, first.log
    assert Path("/usr/bin/bogie").exists()

    Path("repository/greeting").touch()
    second = runner.use(inputs)
    assert second.code == 0 and "Build Bogie" not in second.steps_run

    (runner.action_path / "Cargo.lock").write_text("another version")
    write_programs(tmp_path / "programs", cargo="echo 'rustc is too old' >&2; exit 101")
    third = runner.use(inputs)
    assert third.code == 2 and "rustc is too old" in third.log and "could not be built" in third.log


def test_no_expression_is_put_into_a_script():
    workflows = [path.read_text() for path in TOP.glob(".github/workflows/*.yml")] + GUIDE_WORKFLOWS
    jobs = [job for text in workflows for job in yaml.safe_load(text)["jobs"].values()]
    steps = [step for job in [*jobs, ACTION["runs"]] for step in job["steps"]]
    assert [step["run"] for step in steps if "${{" in step.get("run", "")] == []


def test_the_guide_names_every_input_and_output_and_has_a_workflow_for_each_command():
    assert [name for name in [*ACTION["inputs"], *ACTION["outputs"]] if f"`{name}`" not in GUIDE] == []
    commands = [re.search(r"command: (\w+)", workflow)[1] for workflow in GUIDE_WORKFLOWS]
    assert sorted(commands) == ["run", "verify", "work"]


@pytest.mark.parametrize("workflow", GUIDE_WORKFLOWS, ids=lambda text: yaml.safe_load(text)["name"])
def test_a_workflow_of_the_guide_passes_actionlint_and_its_step_succeeds(runner, workflow):
    # As a local action, actionlint also checks the names of its inputs and outputs.
    name = TOP / ".github/workflows/release.yml"
    run("actionlint", "-stdin-filename", name, "-", input=workflow.replace(GUIDE_ACTION, "./"), cwd=TOP)

    [job] = yaml.safe_load(workflow)["jobs"].values()
    [inputs] = [step["with"] for step in job["steps"] if step.get("uses") == GUIDE_ACTION]
    commit({"BACKLOG.md": "- [ ] Greet\n"})
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    values = {"${{ inputs.task }}": "Greet.", "origin/${{ github.base_ref }}": "origin/main"}
    inputs = {name: values.get(value, value) for name, value in inputs.items()}
    if inputs["command"] == "verify":
        commit({"greeting": ""})
    else:
        inputs["model"] = scripted("touch greeting")
    ran = use(runner, **inputs)
    assert ran.code == 0, ran.log

    # The later steps get the outputs, and a remote to push to.
    run("git", "init", "--bare", "remote")
    git("remote", "add", "origin", Path("remote").absolute())
    programs = write_programs(Path("programs").absolute(), gh="true")
    for step in job["steps"]:
        if "git push" in step.get("run", ""):
            script = f"PATH={programs}:$PATH\n{step['run']}"
            variables = [f"BRANCHES={ran.outputs['branches']}", "GITHUB_RUN_ID=7"]
            run("env", *variables, "bash", "-ec", script, cwd="repository")
            assert "greet-7" in run("git", "-C", "remote", "branch").stdout
