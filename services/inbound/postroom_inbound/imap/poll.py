"""One poll of one mailbox: it stores the new mail, retries what could not be fetched, and clears stored mail away."""

import hashlib
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from prometheus_client import Counter

from postroom.results import Refusal
from postroom_core.inbound.arrivals import Arrival, Envelope
from postroom_core.inbound.sources.imap import AfterStoring, ImapSource
from postroom_core.inbound.statuses import InboundReason
from postroom_core.mime.raw import RawMime
from postroom_core.outbound.oauth import AccessTokens
from postroom_core.runtime.keyring import KeyRing
from postroom_core.runtime.logs import log
from postroom_core.runtime.resources import Runtime
from postroom_inbound.imap.connection import MailboxError, RefusedError
from postroom_inbound.imap.cursor import Cursor, Position, read_position
from postroom_inbound.imap.folder import FetchedMail, Folder, open_folder
from postroom_inbound.imap.leases import Lease

# This many UIDs fit into one command on any server.
MAILS_PER_POLL = 500
# A folder with no older mail is taken to have been made for Postroom. A bounce counts for this long, too.
NEW_FOLDER_AGE = timedelta(days=30)
# This allows for the server's clock, and for a mail that is sent while the entry is being written.
START_MARGIN = timedelta(hours=1)
# With the default `poll_seconds`, these make about a day, which outlasts Gmail's daily limit on downloads.
MAX_FETCH_FAILURES = 32
LONGEST_RETRY_SECONDS = 3600

MAILS = Counter("postroom_imap_mails", "Mails found in a mailbox, by what became of them", ["source", "result"])

_RETURN_PATH = re.compile(rb"<\s*+([!-;=?-~\x80-\xff]{0,320}+)\s*+>|([!-;=?-~\x80-\xff]{1,320}+)$")


async def poll_mailbox(runtime: Runtime, lease: Lease, source: ImapSource, tokens: AccessTokens | None) -> bool:
    """Returns False if the poll ended at its limit, so that the next one should follow at once."""
    user = runtime.credentials.read(source.username_env)
    async with open_folder(source, user, runtime.credentials, tokens) as folder:
        cursor = await _open_cursor(lease, source, source.mailbox_key(user), folder)
        return await _Poll(runtime.keyring, source, folder, cursor).run()


async def _open_cursor(lease: Lease, source: ImapSource, mailbox: bytes, folder: Folder) -> Cursor:
    chosen_start = _midnight(source.read_since) if source.read_since else None
    if (position := await read_position(lease, mailbox)) is None:
        position = Position(folder.uid_validity, 0, chosen_start or await _default_start(lease, folder))
        log.info("imap_first_poll", source=source.name, starts_at=position.starts_at.isoformat())
    cursor = await Cursor.open(lease, mailbox, position)
    starts_at = chosen_start or position.starts_at
    # A folder that was restored from a backup may give out UIDs again without a new UIDVALIDITY.
    renumbered = folder.uid_validity != position.uid_validity or folder.highest_uid < position.last_uid
    if renumbered or starts_at != position.starts_at:
        log.info("imap_reading_again", source=source.name, cause="uid_validity" if renumbered else "read_since")
        await cursor.restart(folder.uid_validity, starts_at)
    return cursor


async def _default_start(lease: Lease, folder: Folder) -> datetime:
    """Reads all of a new folder, but none of the history of one that people have been using."""
    day = (lease.unread_since - NEW_FOLDER_AGE).date()
    if await folder.has_mail_before(day):
        return lease.unread_since - START_MARGIN
    # The server's day may begin earlier than the day in UTC.
    return _midnight(day) - timedelta(days=1)


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


class _Poll:
    def __init__(self, keyring: KeyRing, source: ImapSource, folder: Folder, cursor: Cursor) -> None:
        self._keyring = keyring
        self._source = source
        self._folder = folder
        self._cursor = cursor

    async def run(self) -> bool:
        cursor = self._cursor
        # These are listed first, so that a mail that fails now is not tried twice in one poll.
        retries = await cursor.list_due(stored=False, limit=MAILS_PER_POLL)
        new = await self._folder.list_new(cursor.position.last_uid, cursor.position.starts_at, MAILS_PER_POLL)
        for uid, failures in (dict.fromkeys(new, 0) | retries).items():
            await self._read(uid, failures)
        if stored := list(await cursor.list_due(stored=True, limit=MAILS_PER_POLL)):
            if self._source.after_storing is not AfterStoring.KEEP:
                await self._folder.clear_away(stored)
            await cursor.finish(stored)
        if MAILS_PER_POLL in (len(new), len(retries), len(stored)):
            return False
        if count := await cursor.count_postponed():
            raise MailboxError("fetch", f"mails that the server did not hand over, and that are tried again: {count}")
        return True

    async def _read(self, uid: int, failures: int) -> None:
        try:
            mail = await self._folder.fetch(uid, self._cursor.position.starts_at)
        except MailboxError as error:
            # Dovecot hangs up over a mail that it cannot read, so any failure may be this mail's own.
            can_go_on = isinstance(error, RefusedError)
            await self._handle_failure(uid, failures + 1, can_go_on)
            if not can_go_on:
                raise
        else:
            await (self._store(uid, mail) if mail else self._cursor.skip(uid))

    async def _handle_failure(self, uid: int, failures: int, can_go_on: bool) -> None:
        log.warning("imap_mail_not_fetched", source=self._source.name, uid=uid, failures=failures)
        if failures < MAX_FETCH_FAILURES:
            wait = min(self._source.poll_seconds * 2 ** (failures - 1), LONGEST_RETRY_SECONDS)
            await self._cursor.postpone(uid, failures, timedelta(seconds=wait))
            MAILS.labels(self._source.name, "postponed").inc()
            return
        headers = b""
        if can_go_on:
            with suppress(MailboxError):
                headers = await self._folder.fetch_headers(uid)
        # This tells the operator which mail it is, and keeps two mails without headers apart.
        place = b"X-Postroom-Imap-Uid: %d; uidvalidity=%d\r\n" % (uid, self._folder.uid_validity)
        await self._store(uid, FetchedMail(place + (headers or b"\r\n"), InboundReason.UNREADABLE))

    async def _store(self, uid: int, mail: FetchedMail) -> None:
        source = self._source
        envelope = Envelope(
            recipient=None, sender=return_path(mail.raw), authserv_id=source.authserv_id, problem=mail.problem
        )
        arrival = Arrival(source.name, hashlib.sha256(mail.raw).digest(), [envelope], mail.raw)
        # The mailbox has the only whole copy of a mail with a problem.
        clear_away = source.after_storing is not AfterStoring.KEEP and not mail.problem
        is_new = await self._cursor.store(self._keyring, uid, arrival, clear_away=clear_away)
        MAILS.labels(source.name, (mail.problem or "stored") if is_new else "duplicate").inc()


def return_path(raw: bytes) -> str | None:
    """The topmost header is the receiving server's. The result is empty for the null sender, and None if unknown."""
    try:
        found = _RETURN_PATH.match(RawMime.split(raw).first("return-path"))
    except Refusal:
        return None
    return (found[1] or found[2] or b"").decode(errors="replace") if found else None
