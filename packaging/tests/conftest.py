"""Keeps every test away from the user's own settings, keys and data, and removes what a test installs."""

import os
import re
from pathlib import Path

import pytest
from support import AS_ROOT, attempt, package, run


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch):
    for name in list(os.environ):
        if re.search(r"_API_KEY$|_AUTH_TOKEN$|_BASE_URL$|^(BOGIE|GITHUB|RUNNER)_", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("BOGIE_HOME", str(tmp_path / "bogie-home"))
    monkeypatch.setenv("BOGIE_SERVER_PATH", "")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """The contents of the tarball."""
    folder = tmp_path_factory.mktemp("unpacked")
    run("tar", "-xzf", package("*-linux.tar.gz"), "-C", folder, "--strip-components=1")
    return folder


@pytest.fixture
def deb_is_removed():
    """Lets a test install the .deb on this machine."""
    program = Path("/usr/bin/bogie")
    assert not program.exists(), f"This test would replace your {program}. Remove that first."
    yield
    run(*AS_ROOT, "dpkg", "--purge", "bogie")
    assert attempt("dpkg", "--status", "bogie").returncode == 1
    assert not program.exists() and not Path("/usr/share/bogie").exists()
