"""The settings of a mailbox that is read over IMAP."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from postroom.enums import Choice
from postroom_core.config.server_settings import CaFile, Host, Port, Security
from postroom_core.email.provider_settings import OAuth
from postroom_core.inbound.sources.source import Source
from postroom_core.runtime.credentials import VariableName

TLS_PORT = 993
PLAIN_PORT = 143


def _check_folder(text: str) -> str:
    if not (name := text.strip()) or any(character < " " for character in name):
        raise ValueError("must be a folder's name, on one line")
    # This is the only name whose letter case does not matter (RFC 9051, 5.1).
    return "INBOX" if name.upper() == "INBOX" else name


def _check_day(given: object) -> date:
    """pydantic would take a number such as 0 for seconds since 1970."""
    try:
        if (day := date.fromisoformat(str(given))).year >= 1970:
            return day
    except ValueError:
        pass
    raise ValueError("must be a day from 1970 on, written as 2027-01-31")


Folder = Annotated[str, Field(max_length=255), AfterValidator(_check_folder)]


class AfterStoring(Choice):
    KEEP = "keep"
    MARK_READ = "mark_read"
    MOVE = "move"
    DELETE = "delete"


class ImapSource(Source):
    kind: Literal["imap"]
    host: Host
    port: Port | None = None
    """The default is 993 with `security: tls`, and otherwise 143."""
    security: Security = Security.TLS
    ca_file: CaFile | None = None
    username_env: VariableName
    secret_env: VariableName | None = None
    oauth: OAuth | None = None
    folder: Folder = "INBOX"
    poll_seconds: Annotated[int, Field(ge=1, le=3600)] = 30
    after_storing: AfterStoring = AfterStoring.KEEP
    move_to: Folder | None = None
    read_since: Annotated[date, BeforeValidator(_check_day)] | None = None
    """Mail that reached the server before this day, in UTC, is not read."""

    @property
    def server_port(self) -> int:
        return self.port or (TLS_PORT if self.security is Security.TLS else PLAIN_PORT)

    def mailbox_key(self, user: str) -> bytes:
        """This hash is stored, so it must not change. It leaves out the port, which changes with `security`."""
        return hashlib.sha256("\0".join((self.host.lower(), user, self.folder)).encode()).digest()

    def problems(self) -> Iterator[str]:
        if bool(self.secret_env) == bool(self.oauth):
            yield "needs either secret_env, for a password, or oauth"
        if self.ca_file and self.security is Security.NONE:
            yield "ca_file has no effect with `security: none`"
        if self.port == PLAIN_PORT and self.security is Security.TLS:
            yield f"port {PLAIN_PORT} needs `security: starttls`"
        if self.port == TLS_PORT and self.security is not Security.TLS:
            yield f"port {TLS_PORT} needs `security: tls`"
        if bool(self.move_to) != (self.after_storing is AfterStoring.MOVE):
            yield "move_to and `after_storing: move` go together"
        if self.move_to == self.folder:
            yield "move_to must not be the folder that is read"


def shared_folder_problems(sources: Iterable[Source]) -> Iterator[str]:
    readers: dict[bytes, str] = {}
    for source in sources:
        if isinstance(source, ImapSource):
            first = readers.setdefault(source.mailbox_key(source.username_env), source.name)
            if first != source.name:
                yield f"inbound {source.name}: it reads the same folder as {first}"
