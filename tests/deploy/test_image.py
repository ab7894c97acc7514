import re
import tomllib

from tests.deploy.files import DEPLOY, ROOT


def test_the_build_is_given_all_that_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", "constraints.txt", project["project"]["readme"], *(p.split("/")[0] for p in packages)}
    assert set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == needed


def test_the_image_runs_under_a_numeric_user_other_than_root():
    assert int(re.findall(r"^USER (.+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[-1]) > 0
