import os
import socket
import stat
import subprocess
import sys

import pytest

from postroom_cli.stack.ports import LOOPBACK, free_port
from postroom_cli.stack.programs import StackError
from postroom_cli.stack.workspace import lock_workspace


def test_the_key_is_made_once(tmp_path):
    with lock_workspace(tmp_path / "new/folder") as first:
        pass
    with lock_workspace(tmp_path / "new/folder") as second, lock_workspace(tmp_path / "other") as other:
        assert first.state.secret_key == second.state.secret_key != other.state.secret_key


def test_a_folder_is_used_by_one_process(tmp_path):
    with (
        lock_workspace(tmp_path),
        pytest.raises(StackError, match=rf"already running in .* \(process {os.getpid()}\)"),
        lock_workspace(tmp_path),
    ):
        pass


@pytest.mark.parametrize(
    ("name", "complaint"), [("env", "left alone"), ("postgres", "left alone"), ("dev.json", "is damaged")]
)
def test_files_that_are_not_ours_are_kept(tmp_path, name, complaint):
    (tmp_path / name).write_text("mine")
    with pytest.raises(StackError, match=complaint), lock_workspace(tmp_path):
        pass
    assert (tmp_path / name).read_text() == "mine"


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StackError, match="Not a directory"), lock_workspace(tmp_path / "file"):
        pass


def test_a_shell_reads_the_settings_back_and_nobody_else_may(tmp_path):
    value = "a b'$(c)&d=%2F"
    with lock_workspace(tmp_path) as workspace:
        workspace.write_env({"POSTROOM_X": value})
    shell = ["/bin/sh", "-c", ". ./env && printenv POSTROOM_X"]
    assert subprocess.check_output(shell, cwd=tmp_path, text=True) == value + "\n"
    assert {stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("env", "dev.json")} == {0o600}


def test_a_taken_port_is_passed_over():
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        assert free_port(port) != port


def test_a_chosen_port_is_withheld_from_other_processes_until_its_chooser_ends():
    def choose_elsewhere(port):
        program = f"from postroom_cli.stack.ports import free_port; print(free_port({port}))"
        return int(subprocess.check_output([sys.executable, "-c", program]))

    ours = free_port()
    theirs = choose_elsewhere(ours)
    assert theirs != ours
    assert free_port(theirs) == theirs
