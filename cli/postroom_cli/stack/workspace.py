"""The folder of `postroom dev`: its lock, the state that it keeps between runs, and the settings for shells."""

import os
import secrets
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from postroom_cli.stack.process import try_lock
from postroom_cli.stack.programs import StackError
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.settings import Port

_STATE_FILE = "dev.json"
_GENERATED_NAMES = ("env", "postgres", "rabbitmq", "mailpit", "services")


class SavedState(BaseModel):
    password: str
    secret_key: str
    ports: dict[str, Port] = {}


def _write_privately(path: Path, text: str) -> None:
    """Writes atomically and syncs to disk, because the stored mail is unreadable without the key."""
    draft = path.with_name(f"{path.name}.draft")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@dataclass(frozen=True, slots=True)
class Workspace:
    directory: Path
    state: SavedState

    @property
    def env_file(self) -> Path:
        return self.directory / "env"

    def save(self) -> None:
        _write_privately(self.directory / _STATE_FILE, self.state.model_dump_json(indent=2))

    def write_env(self, variables: Mapping[str, str]) -> None:
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        _write_privately(self.env_file, "".join(lines))


def _load_state(directory: Path) -> SavedState:
    file = directory / _STATE_FILE
    if file.exists():
        try:
            return SavedState.model_validate_json(file.read_bytes())
        except ValidationError:
            raise StackError(f"{file} is damaged, or not Postroom's; restore it, or choose another --dir") from None
    for name in _GENERATED_NAMES:
        if (directory / name).exists():
            raise StackError(
                f"{directory} holds `{name}` but no {_STATE_FILE}, so it is left alone; choose another --dir"
            )
    return SavedState(password=secrets.token_hex(16), secret_key=generate_key())


@contextmanager
def lock_workspace(directory: Path) -> Iterator[Workspace]:
    """Reserves the folder for this process. The lock ends with the process, even if that is killed."""
    with ExitStack() as held:
        try:
            if not directory.exists():
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                (directory / ".gitignore").write_text("*\n")
            lock = held.enter_context((directory / "dev.lock").open("a+"))
            if not try_lock(lock):
                lock.seek(0)
                owner = f"`postroom dev` is already running in {directory} (process {lock.read()})"
                raise StackError(f"{owner}; stop it, or choose another --dir")
            lock.truncate(0)
            print(os.getpid(), end="", file=lock, flush=True)
            workspace = Workspace(directory, _load_state(directory))
            workspace.save()
        except OSError as error:
            raise StackError(f"cannot use {directory}: {error.strerror}; choose another --dir") from None
        yield workspace
