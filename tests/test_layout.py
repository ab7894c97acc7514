"""The folders of `tests/` mirror those of the source."""

from pathlib import Path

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
