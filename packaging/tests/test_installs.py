"""Each package is installed outside the checkout, and runs the demo in the sandbox."""

import filecmp
import json
import shutil
import uuid
from pathlib import Path

import pytest
from support import AS_ROOT, PACKAGES, TOP, attempt, package, put_on_path, run, write_programs

CONFINED_DEMO = Path(__file__).with_name("confined-demo.sh")
# Ubuntu gives namespaces only to a program that has an AppArmor profile, and only the .deb brings one.
EITHER_MODE = {"namespaces", "landlock"}
IMAGE = "localhost/bogie:latest"
PROFILE = "/etc/apparmor.d/bogie"
SHIPPED_PROFILE = "/usr/share/bogie/apparmor.profile"


def demo_mode(program, monkeypatch):
    """Runs the demo with an installed program, and returns the mode of the sandbox that confined it."""
    put_on_path(monkeypatch, program.parent)
    assert shutil.which("bogie") == str(program)
    Path("demo").mkdir()
    return run(CONFINED_DEMO, cwd="demo").stdout.strip()


def test_the_checksums_cover_every_package():
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=PACKAGES).stdout.splitlines()
    assert sorted(checked) == sorted(f"{path.name}: OK" for path in PACKAGES.glob("bogie*"))
    assert len(checked) == 4


def test_the_tarball_runs_the_demo_and_has_the_licence_completions_and_manual(unpacked, monkeypatch):
    assert demo_mode(unpacked / "bin/bogie", monkeypatch) in EITHER_MODE
    share = unpacked / "share"
    assert filecmp.cmp(share / "doc/bogie/LICENSE", TOP / "LICENSE")
    assert "tree-sitter" in (share / "doc/bogie/NOTICES").read_text()
    assert "max\\-cost" in (share / "man/man1/bogie-run.1").read_text()
    assert "max-cost" in (share / "bash-completion/completions/bogie").read_text()
    assert "max-cost" in (share / "zsh/site-functions/_bogie").read_text()
    assert "max-cost" in (share / "fish/vendor_completions.d/bogie.fish").read_text()


@pytest.mark.parametrize("installer", ["uv tool install", "pipx install --backend pip"])
def test_the_wheel_installs_the_binary_itself_and_runs_the_demo(installer, unpacked, tmp_path, monkeypatch):
    for name in ["UV_TOOL_DIR", "UV_CACHE_DIR", "PIPX_HOME", "PIPX_MAN_DIR", "PIPX_COMPLETION_DIR"]:
        monkeypatch.setenv(name, str(tmp_path / name))
    for name in ["UV_TOOL_BIN_DIR", "PIPX_BIN_DIR"]:
        monkeypatch.setenv(name, str(tmp_path / "bin"))
    run(*installer.split(), package("*.whl"))
    assert filecmp.cmp(tmp_path / "bin/bogie", unpacked / "bin/bogie", shallow=False)
    assert demo_mode(tmp_path / "bin/bogie", monkeypatch) in EITHER_MODE
    if installer.startswith("pipx"):
        assert (tmp_path / "PIPX_MAN_DIR/man1/bogie.1").exists()


def test_the_wheel_suits_old_glibc_and_musl():
    arch = run("uname", "-m").stdout.strip()
    for platform in [f"manylinux2014_{arch}", f"musllinux_1_1_{arch}"]:
        flags = ["--no-index", "--only-binary=:all:", "--platform", platform, "--target", "unused"]
        run("pip", "install", "--dry-run", *flags, package("*.whl"))


def test_the_deb_runs_the_demo_and_has_the_profile_that_doctor_advises(deb_is_removed, monkeypatch):
    run(*AS_ROOT, "dpkg", "--install", package("*.deb"))
    assert run("dpkg", "--verify", "bogie").stdout == ""
    assert demo_mode(Path("/usr/bin/bogie"), monkeypatch) == "namespaces"

    # A user with no id in its own namespace can make no further one, so `doctor` gives its advice.
    doctor = run("unshare", "--user", "/usr/bin/bogie", "doctor", "--json", cwd="demo/repository", code=1)
    advice = next(row["detail"] for row in json.loads(doctor.stdout) if row["check"] == "sandbox")
    assert f"tee {PROFILE} <<'END'\n{Path(SHIPPED_PROFILE).read_text()}END\n" in advice


@pytest.fixture(scope="module")
def image():
    """Loads the image, and afterwards gives its name back to any image that had it."""
    earlier = attempt("podman", "image", "inspect", "--format", "{{.Id}}", IMAGE).stdout.strip()
    run("podman", "load", "--input", package("*-image.tar"))
    loaded = run("podman", "image", "inspect", "--format", "{{.Id}}", IMAGE).stdout.strip()
    yield IMAGE
    if earlier:
        run("podman", "tag", earlier, IMAGE)
    if loaded != earlier:
        run("podman", "rmi", "--no-prune", loaded)


def in_container(image, script, *options):
    return run("podman", "run", "--rm", "-i", "--pull=never", *options, image, "sh", "-eu", input=script)


@pytest.mark.parametrize(
    ("options", "mode"), [([], "landlock"), (["--security-opt", "unmask=/proc/*"], "namespaces")]
)
def test_the_image_runs_the_demo_as_an_ordinary_user(image, options, mode):
    ran = in_container(image, f"id -u\n{{\n{CONFINED_DEMO.read_text()}\n}} </dev/null", *options)
    assert ran.stdout.split() == ["1000", mode]


def test_the_image_keeps_the_licences_of_the_linked_crates(image):
    assert "tree-sitter" in in_container(image, "cat /usr/share/doc/bogie/NOTICES").stdout


def test_the_dev_container_works_on_a_mounted_repository_and_keeps_its_runs(image, tmp_path):
    settings = json.loads((TOP / "packaging/devcontainer.json").read_text())
    [mount] = settings["mounts"]
    volume = mount["source"].replace("${devcontainerId}", uuid.uuid4().hex)
    options = ["--user", settings["remoteUser"], f"--init={settings['init']}"]
    options += ["--mount", f"type={mount['type']},source={volume},target={mount['target']}"]
    # A variable that the host lacks arrives empty.
    options += [f"--env={name}=" for name in settings["remoteEnv"]]
    options += ["--volume", f"{tmp_path / 'repository'}:/workspace"]

    run("git", "init", "repository")
    edit = {"calls": [{"name": "bash", "arguments": {"command": "git status && echo hello >greeting"}}]}
    Path("repository/model.json").write_text(json.dumps([edit, {"text": "Done."}]))
    run("chmod", "-R", "a+rwX", "repository")
    try:
        task = "bogie run greet --id first --model script/model.json --check 'test -f greeting'"
        in_container(settings["image"], task, *options)
        assert "+hello" in in_container(settings["image"], "bogie diff first", *options).stdout
        assert "no key is set" in in_container(image, "bogie doctor || true", *options).stdout
    finally:
        run("podman", "volume", "rm", "--force", volume)


def as_root_with_the_deb(image, script, *options):
    """Runs a script in a container, where the .deb is installed already and is also at /bogie.deb."""
    return in_container(image, script, "--user=root", f"--volume={package('*.deb')}:/bogie.deb:ro", *options)


def test_real_shells_find_the_completions_and_a_real_apparmor_gets_only_a_profile_that_it_can_read(image):
    script = f"""
        test ! -e {PROFILE}
        rm -f /etc/dpkg/dpkg.cfg.d/docker  # In slim images it leaves out manual pages.
        apt-get update >&2
        apt-get install -y --no-install-recommends apparmor bash-completion fish man-db zsh >&2 </dev/null
        dpkg --install /bogie.deb >&2
        bash -c '. /usr/share/bash-completion/bash_completion; _completion_loader bogie; complete -p bogie'
        zsh -c 'autoload compinit; compinit -u; echo "zsh uses $_comps[bogie]"'
        fish -c 'complete --do-complete "bogie dem"'
        man --where bogie-run
        apparmor_parser --version
        if [ -e {PROFILE} ]; then echo 'the profile is installed'; fi
    """
    said = as_root_with_the_deb(image, script, "--network=host").stdout
    for words in ["-F _bogie bogie", "zsh uses _bogie", "demo\tWatch", "/usr/share/man/man1/bogie-run.1.gz"]:
        assert words in said
    major_version = int(said.split("AppArmor parser version ")[1].split(".")[0])
    assert ("the profile is installed" in said) == (major_version >= 4)


def test_the_deb_loads_and_unloads_its_profile_and_keeps_one_that_the_user_wrote(image, tmp_path):
    # A container cannot load a profile, so these programs stand in for an AppArmor that is switched on.
    parser = 'case $1 in --replace | --remove) echo "parser $1"; test ! -e /kernel-refuses ;; esac'
    programs = write_programs(tmp_path / "apparmor", **{"apparmor_parser": parser, "aa-enabled": "true"})
    script = f"""
        quietly() {{ dpkg "$@" >/log 2>&1; grep -E '^(parser|bogie:)' /log | cut -c 1-45; }}
        mkdir -p /etc/apparmor.d
        quietly --install /bogie.deb
        cmp {SHIPPED_PROFILE} {PROFILE}
        quietly --remove bogie
        test ! -e {PROFILE}

        touch /kernel-refuses
        quietly --install /bogie.deb

        echo 'my own profile' >{PROFILE}
        dpkg-reconfigure --frontend=noninteractive bogie 2>&1 | cut -c 1-45
        quietly --purge bogie
        cat {PROFILE}
    """
    assert as_root_with_the_deb(image, script, f"--volume={programs}:/usr/local/sbin:ro").stdout == (
        "parser --replace\n"
        "parser --remove\n"
        "parser --replace\n"
        "bogie: AppArmor did not load /etc/apparmor.d/\n"
        "bogie: /etc/apparmor.d/bogie is not this pack\n"
        "my own profile\n"
    )
