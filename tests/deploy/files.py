"""Reads deploy/ and runs the tools that check it."""

import subprocess
from pathlib import Path

import yaml

from tests.support.programs import find_program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def documents(path):
    return list(yaml.safe_load_all((DEPLOY / path).read_text()))


def run_tool(name, *arguments, cwd=None):
    done = subprocess.run([find_program(name), *arguments], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
