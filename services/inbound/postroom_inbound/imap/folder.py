"""The IMAP commands that a poll needs: logging in, finding and fetching mail, and clearing it away."""

from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any, TypeVar

from imapclient import DELETED, SEEN, IMAPClient

from postroom_core.inbound.arrivals import MAX_MAIL_BYTES
from postroom_core.inbound.sources.imap import AfterStoring, ImapSource
from postroom_core.inbound.statuses import InboundReason
from postroom_core.mime.raw import MAX_HEADER_BYTES
from postroom_core.mime.scrubber import scrub
from postroom_core.outbound.failure import AttemptError
from postroom_core.outbound.oauth import AccessTokens
from postroom_core.runtime.credentials import Credentials
from postroom_inbound.imap.connection import Connection, MailboxError, RefusedError

T = TypeVar("T")

# A search is answered on one line, and imaplib takes a million bytes on a line.
UIDS_PER_SEARCH = 50_000
LOGOUT_SECONDS = 2


@dataclass(frozen=True, slots=True)
class FetchedMail:
    raw: bytes = field(repr=False)
    problem: InboundReason | None = None
    """If there is one, `raw` holds only the headers."""


class Folder:
    """Its methods raise `MailboxError`. Only `clear_away` changes anything on the server."""

    def __init__(self, source: ImapSource, connection: Connection, user: str) -> None:
        self._source = source
        self._connection = connection
        self._user = user
        self._secrets = {user}
        self._mail_count = 0
        self.uid_validity = 0
        self.highest_uid = 0
        """The highest UID that the folder had given out when it was opened."""

    async def log_in(self, secret: str) -> None:
        user = self._user
        on_the_wire = (f"\0{user}\0{secret}", f"user={user}\1auth=Bearer {secret}\1\1")
        self._secrets |= {secret, *(b64encode(form.encode()).decode() for form in on_the_wire)}

        def log_in(client: IMAPClient) -> None:
            if self._source.oauth:
                client.oauth2_login(user, secret)
            elif client.has_capability("AUTH=PLAIN"):
                # Unlike LOGIN, this takes any character.
                client.plain_login(user, secret)
            elif client.has_capability("LOGINDISABLED"):
                raise MailboxError("not_offered", "the server takes no password here; it may need TLS or oauth")
            elif not (user + secret).isascii():
                raise MailboxError("not_offered", "the server takes only user names and passwords in ASCII")
            else:
                client.login(user, secret)

        await self._command("login", "the server refused the login", log_in)

    async def examine(self) -> None:
        """Opens the folder read-only, so that not even the flag \\Recent changes."""
        with suppress(RefusedError):
            # NetEase's servers open no folder for a client that has not given its name.
            await self._connection.call(lambda client: client.has_capability("ID") and client.id_({"name": "Postroom"}))

        def examine(client: IMAPClient) -> tuple[int, int, int]:
            status = client.select_folder(self._source.folder, readonly=True)
            count, next_uid = status[b"EXISTS"], status.get(b"UIDNEXT")
            highest = next_uid - 1 if next_uid else max(client.search(["UID", "*"]) if count else [], default=0)
            return status[b"UIDVALIDITY"], count, highest

        opened = await self._command("folder", "the folder cannot be opened", examine)
        self.uid_validity, self._mail_count, self.highest_uid = opened

    async def has_mail_before(self, day: date) -> bool:
        return bool(await self._search(["BEFORE", day], after_uid=0, limit=1))

    async def list_new(self, after_uid: int, since: datetime, limit: int) -> list[int]:
        """It may also list mail that is up to two days older, because a server searches by day in its own time zone."""
        return await self._search(["SINCE", since.date() - timedelta(days=1)], after_uid, limit)

    async def _search(self, criteria: list[Any], after_uid: int, limit: int) -> list[int]:
        found: list[int] = []
        step = UIDS_PER_SEARCH if self._mail_count > UIDS_PER_SEARCH else max(self.highest_uid, 1)
        for first in range(after_uid + 1, self.highest_uid + 1, step):
            found += await self._search_range(first, min(first + step - 1, self.highest_uid), criteria)
            if len(found) >= limit:
                break
        return found[:limit]

    async def _search_range(self, first: int, last: int, criteria: list[Any]) -> list[int]:
        # `first:*` is avoided, because it also matches the newest mail when that has a lower UID.
        query = ["UID", f"{first}:{last}", *criteria]
        uids = await self._command("search", "the folder cannot be searched", lambda client: client.search(query))
        return sorted(uid for uid in uids if first <= uid <= last)

    async def fetch(self, uid: int, since: datetime) -> FetchedMail | None:
        """Returns None if the mail is gone or arrived before `since`. After `RefusedError` the poll can go on."""

        def fetch(client: IMAPClient) -> FetchedMail | None:
            facts = client.fetch([uid], ["RFC822.SIZE", "INTERNALDATE"]).get(uid, {})
            if (arrived := facts.get(b"INTERNALDATE")) and arrived.astimezone(UTC) < since:
                return None
            # Exchange only estimates the size, so the download has a limit as well.
            if (facts.get(b"RFC822.SIZE") or 0) <= MAX_MAIL_BYTES:
                raw = _fetch_section(client, uid, "", MAX_MAIL_BYTES + 1)
                if len(raw) <= MAX_MAIL_BYTES:
                    return FetchedMail(raw)
            return FetchedMail(_fetch_section(client, uid, "HEADER", MAX_HEADER_BYTES), InboundReason.TOO_LARGE)

        try:
            return await self._connection.call(fetch)
        except RefusedError:
            if await self._search_range(uid, uid, []):
                raise
            return None

    async def fetch_headers(self, uid: int) -> bytes:
        return await self._connection.call(lambda client: _fetch_section(client, uid, "HEADER", MAX_HEADER_BYTES))

    async def clear_away(self, uids: Sequence[int]) -> None:
        """Does what `after_storing` says. It is safe to repeat, because a server ignores UIDs that are gone."""
        source = self._source

        def clear_away(client: IMAPClient) -> None:
            if client.select_folder(source.folder)[b"UIDVALIDITY"] != self.uid_validity:
                raise MailboxError("after_storing", "the folder was replaced during the poll")
            match source.after_storing:
                case AfterStoring.MARK_READ:
                    client.add_flags(uids, [SEEN], silent=True)
                case AfterStoring.MOVE:
                    _require(client, "MOVE")
                    if not client.folder_exists(source.move_to):
                        client.create_folder(source.move_to)
                    client.move(uids, source.move_to)
                case AfterStoring.DELETE:
                    # A plain EXPUNGE would also remove the mail that a person has only marked as deleted.
                    _require(client, "UIDPLUS")
                    client.add_flags(uids, [DELETED], silent=True)
                    client.uid_expunge(uids)

        await self._command("after_storing", f"`after_storing: {source.after_storing}` failed", clear_away)

    async def _command(self, code: str, failure: str, work: Callable[[IMAPClient], T]) -> T:
        try:
            return await self._connection.call(work)
        except RefusedError as refusal:
            raise MailboxError(code, f"{failure}: {scrub(refusal.reply, self._secrets)}") from None


def _fetch_section(client: IMAPClient, uid: int, section: str, limit: int) -> bytes:
    answer = client.fetch([uid], [f"BODY.PEEK[{section}]<0.{limit}>"]).get(uid, {})
    content = next((value for key, value in answer.items() if key.startswith(b"BODY[")), None)
    # Some servers say OK, and give NIL or an empty string for a mail that they cannot read.
    if not (content and isinstance(content, bytes)):
        raise RefusedError("no content")
    return content


def _require(client: IMAPClient, capability: str) -> None:
    if not client.has_capability(capability):
        raise MailboxError("after_storing", f"the server lacks {capability}, which this `after_storing` needs")


@asynccontextmanager
async def open_folder(
    source: ImapSource, user: str, credentials: Credentials, tokens: AccessTokens | None
) -> AsyncIterator[Folder]:
    secret = await _access_token(tokens) if tokens else credentials.read(source.secret_env or "")
    connection = Connection(source)
    try:
        await connection.open()
        folder = Folder(source, connection, user)
        try:
            await folder.log_in(secret)
        except MailboxError as error:
            if tokens and error.code == "login":
                tokens.forget(secret)
            raise
        await folder.examine()
        yield folder
        with suppress(MailboxError):
            await connection.call(lambda client: client.logout(), LOGOUT_SECONDS)
    finally:
        connection.close()


async def _access_token(tokens: AccessTokens) -> str:
    try:
        return await tokens.current()
    except AttemptError as error:
        raise MailboxError("oauth", scrub(f"{error.outcome.code}: {error.outcome.detail}")) from None
