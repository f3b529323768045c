"""The arguments of scripts/package. A tiny static program stands in for Bogie, which is slow to compress."""

import filecmp
import shutil
from pathlib import Path

import pytest
from support import TOP, put_on_path, run, write_programs

SCRIPT = TOP / "scripts/package"
STAND_IN = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
    if (strcmp(words[1], "man")) return puts(VERSION) < 0;
    setenv("folder", words[2], 1);
    return system("mkdir -p $folder && echo page >$folder/bogie.1");
}
"""


def stand_in(version="bogie 1.2.3"):
    run("cc", "-static", f'-DVERSION="{version}"', "-x", "c", "-", "-o", "program", input=STAND_IN)
    return "program"


def pretend_architecture(name, tmp_path, monkeypatch):
    readelf = f"{shutil.which('readelf')} \"$@\" | sed 's/Machine:.*/Machine: {name}/'"
    put_on_path(monkeypatch, write_programs(tmp_path / "programs", readelf=readelf))


def refusal(*arguments):
    said = run(SCRIPT, "--out", "out", *arguments, code=2).stderr
    assert not list(Path().glob("out/*"))
    return said


def test_only_the_named_packages_are_made_for_the_architecture_of_the_binary(tmp_path, monkeypatch):
    pretend_architecture("AArch64", tmp_path, monkeypatch)
    printed = run(SCRIPT, "--binary", stand_in(), "--out", "a folder", "deb", "wheel", "tarball").stdout
    assert sorted(printed.splitlines()) == sorted(str(path) for path in (tmp_path / "a folder").iterdir())
    assert sorted(Path(path).name for path in printed.splitlines()) == [
        "SHA256SUMS",
        "bogie-1.2.3-aarch64-linux.tar.gz",
        "bogie-1.2.3-py3-none-manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64.whl",
        "bogie_1.2.3_arm64.deb",
    ]


def test_the_same_binary_gives_the_same_packages_whatever_the_umask():
    run(SCRIPT, "--binary", stand_in(), "--out", "first", "deb", "wheel", "tarball")
    run(SCRIPT, "--binary", "program", "--out", "second", "deb", "wheel", "tarball", umask=0o077)
    assert filecmp.cmp("first/SHA256SUMS", "second/SHA256SUMS", shallow=False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rpm"], "unknown argument 'rpm'"),
        (["--binary"], "--binary needs a value"),
        (["--binary", "absent"], "absent is not a file"),
        (["--binary", SCRIPT], "is not a Linux program"),
        (["--binary", "/bin/sh"], "needs shared libraries"),
        (["--base", "debian", "deb"], "--base is for the image"),
        (["--out", "/dev/null/out"], "cannot make the folder"),
    ],
)
def test_a_wrong_argument_is_refused(arguments, cause):
    assert cause in refusal(*arguments)


def test_another_program_is_refused():
    assert "gives its version as 'other 1.0'" in refusal("--binary", stand_in("other 1.0"))


def test_another_architecture_is_refused(tmp_path, monkeypatch):
    pretend_architecture("RISC-V", tmp_path, monkeypatch)
    assert "neither x86_64 nor aarch64" in refusal("--binary", stand_in())


def test_help_names_every_option():
    said = run(SCRIPT, "--help").stdout
    assert all(option in said for option in ["--binary", "--out", "--base"])
