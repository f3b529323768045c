"""Keeps every test away from the user's own settings, keys and data."""

import os
import re
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("environment")
    # A copy, which a build that runs meanwhile cannot replace.
    (scratch / "bin").mkdir()
    program = shutil.copy(os.environ["BOGIE_TEST_BINARY"], scratch / "bin/bogie")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if re.search(r"_API_KEY$|_BASE_URL$|^(BOGIE|RAY|DOCKER|HARBOR)_", name):
                patch.delenv(name)
        settings = {
            "PATH": f"{scratch / 'bin'}:{os.environ['PATH']}",
            "BOGIE_HOME": scratch / "home",
            "BOGIE_PORTABLE": program,
            "BOGIE_SERVER_PATH": "",
            "CONTAINERS_CONF": os.environ.get("CONTAINERS_CONF", Path(__file__).with_name("containers.conf")),
            "HARBOR_TELEMETRY": "off",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "HF_HUB_OFFLINE": "1",
        }
        for name, value in settings.items():
            patch.setenv(name, str(value))
        yield
