"""Programs that tests need and pip cannot install."""

import os
import shutil

import pytest


def find_program(*names):
    """The first of `names` on PATH. Without one the test is skipped, except in CI, where nothing may go untested."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"needs {names[0]} on PATH")
