"""The folders of `tests/` mirror those of the source, and the benchmarks keep up with it."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

ROOT = Path(__file__).parents[1]
WITHOUT_SOURCE = ("docs", "support", "system", "schema/released")


def test_every_folder_of_tests_is_named_after_a_folder_of_the_source():
    packages = [path for top in ("cli", "client", "schema", "services", "shared") for path in ROOT.glob(f"{top}/**/")]
    mirrored = {
        Path(*(part for part in path.relative_to(ROOT).parts if not part.startswith("postroom")))
        for path in (*packages, ROOT / "deploy", ROOT / "examples")
    }
    folders = {path.parent.relative_to(ROOT / "tests") for path in ROOT.glob("tests/*/**/test_*.py")}
    assert Path("shared/delivery") in folders
    assert {folder for folder in folders - mirrored if not str(folder).startswith(WITHOUT_SOURCE)} == set()


def test_every_benchmark_can_be_imported(monkeypatch):
    """Only the chaos run is part of CI, so nothing else would notice a stale import."""
    # The fuzzer is installed by hand, and importing it would instrument the code for later tests.
    monkeypatch.setitem(sys.modules, "atheris", MagicMock())
    names = [module.name for module in pkgutil.iter_modules([ROOT / "benchmarks"]) if module.name != "__main__"]
    assert "million" in names
    for name in names:
        import_module(f"benchmarks.{name}")
