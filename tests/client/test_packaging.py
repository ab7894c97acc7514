"""`make client` tests the installed client. These are the parts that need no installation."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from pydantic import ValidationError

from postroom import User

ROOT = Path(__file__).parents[2]


def test_both_distributions_have_one_version():
    whole, client = (tomllib.loads((ROOT / at / "pyproject.toml").read_text())["project"] for at in ("", "client"))
    assert (client["version"], client["requires-python"]) == (whole["version"], whole["requires-python"])


def test_without_time_zone_data_the_server_checks_the_name():
    with pytest.raises(ValidationError, match="name of a time zone"):
        User(user_id="pat", time_zone="Europe/Nowhere")
    program = "import sys; sys.modules['tzdata'] = None; import postroom; postroom.User(user_id=1, time_zone='UTC')"
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONTZPATH": ""}, check=True)
