"""Finds the suppressions for hard bounces that the classifier would now call soft, and lifts them."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Row, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.email.events import Bounce
from postroom_core.inbound.parser import Report, read_post
from postroom_core.mime.bounces import (
    classify_bounce,
    has_status_code,
    names_an_opt_out,
    names_another_cause,
    summarize_bounce,
)
from postroom_core.runtime.keyring import KeyRing, UnsealError
from postroom_core.storage.tables import PAYLOADS
from postroom_core.suppressions.standby import hold_off_imports
from postroom_core.suppressions.store import lift_suppressions
from postroom_core.suppressions.suppression import SuppressionError, suppression_key
from postroom_core.suppressions.tenancy import ADDRESS, HIDDEN_SOURCE, TENANT, View
from postroom_schema.tables.suppressions import IN_FORCE

# A page ends early once it has read this much of the webhook inbox.
PAYLOAD_BYTES_PER_PAGE = 16 * 2**20
# An address with more refusals or bounces than this is skipped, since an unread one may show that it is dead.
MAX_HISTORY = 200

_ONLY_A_STATUS = re.compile(r"[\d.]*")


class MisjudgedBounce(BaseModel, frozen=True):
    id: str = Field(description="The suppression's id.")
    address: str
    tenant: str | None = Field(description="Null for a hard bounce that holds for all tenants.")
    source: str
    created_at: datetime
    evidence: str = Field(description="The reply with addresses masked, or its codes and a summary of its words.")


@dataclass(frozen=True, slots=True)
class MisjudgedPage:
    found: list[MisjudgedBounce]
    """It may be empty although more pages follow."""
    examined: int
    next: int | None
    """The `after` of the next page."""


# An old suppression for a refusal during the send has no note. Its reply is in the recipient's row, unless a replay
# cleared that. The attempt's reply is then used, but only if the mail had no other recipient that it could be about.
_HARD_BOUNCES = f"""
    SELECT id, address_key, {ADDRESS} AS address, {TENANT} AS tenant, source, created_at, coalesce(note, (
        SELECT CASE WHEN status = 'FAILED' THEN own.reason ELSE (
            SELECT concat_ws(' ', code, error) FROM delivery_attempt
            WHERE delivery_id = own.message_id AND outcome IN ('permanent', 'bad_recipient') AND NOT EXISTS (
                SELECT FROM email_recipient WHERE message_id = own.message_id AND position <> own.position
            )
            ORDER BY number DESC LIMIT 1
        ) END
        FROM email_recipient AS own
        WHERE message_id = CAST(substring(suppression.source FROM '^message ([0-9]{{1,18}})$') AS bigint)
          AND own.address_key = suppression.address_key
        LIMIT 1
    ), '') AS reply
    FROM suppression
"""
_CAN_BE_JUDGED = f"reason = 'HARD_BOUNCE' AND {IN_FORCE} AND strpos(address_key, '@') > 0"
# An event that names no message has no address either. It is matched by `created_at`, because it was stored in the
# same transaction as the suppression. A key with a tenant's prefix finds no mail, so only its notes are judged.
_HISTORY = text(f"""
    (SELECT coalesce(detail, '') AS reply, bounce = 'hard' AS called_hard, inbox_id, message_id IS NULL AS unmatched
     FROM email_recipient JOIN email_event USING (message_id, position)
     WHERE address_key = :key AND type = 'BOUNCED' LIMIT {MAX_HISTORY + 1})
    UNION ALL
    (SELECT DISTINCT coalesce(detail, ''), true, inbox_id, true FROM email_event
     WHERE message_id IS NULL AND created_at = :created_at AND bounce = 'hard' AND coalesce(detail, '') = :reply
     LIMIT {MAX_HISTORY + 1})
    UNION ALL
    (SELECT reason, false, NULL, false FROM email_recipient
     WHERE address_key = :key AND status = 'FAILED' AND reason LIKE '5%' LIMIT {MAX_HISTORY + 1})
    UNION ALL
    (SELECT concat_ws(' ', code, error), false, NULL, false
     FROM email_recipient JOIN delivery_attempt ON delivery_id = message_id
     WHERE address_key = :key AND status = 'SUPPRESSED' AND outcome IN ('permanent', 'bad_recipient')
     LIMIT {MAX_HISTORY + 1})
    UNION ALL
    SELECT coalesce(note, ''), true, NULL, false FROM suppression_standby WHERE suppression_id = :id
    UNION ALL
    SELECT coalesce(note, ''), true, NULL, false FROM suppression
    WHERE address_key = :key AND reason = 'HARD_BOUNCE' AND id <> :id AND {IN_FORCE}
""")
_PAYLOAD = text(
    "SELECT id, kind, sealed_payload FROM email_webhook_inbox WHERE id = :id AND sealed_payload IS NOT NULL"
)


async def find_misjudged(
    connection: AsyncConnection, keyring: KeyRing, view: View, *, after: int = 0, limit: int = 500
) -> MisjudgedPage:
    """Examines up to `limit` hard bounces in force, in the order of their ids, beginning after the id `after`."""
    query = text(_HARD_BOUNCES + view.page(f"{_CAN_BE_JUDGED} AND id > :after", "ASC"))
    rows = (await connection.execute(query, view.values | {"after": after, "limit": limit})).all()
    reviewer, found = _BounceReviewer(connection, keyring, view), []
    for examined, row in enumerate(rows, 1):
        if misjudged := await reviewer.judge(row):
            found.append(misjudged)
        if reviewer.bytes_read >= PAYLOAD_BYTES_PER_PAGE and examined < len(rows):
            return MisjudgedPage(found, examined, row.id)
    return MisjudgedPage(found, len(rows), rows[-1].id if len(rows) == limit else None)


async def lift_misjudged(
    connection: AsyncConnection, keyring: KeyRing, view: View, ids: Sequence[int]
) -> list[MisjudgedBounce]:
    """Checks each again, since a real hard bounce may have come after it was listed. Returns the lifted ones."""
    await hold_off_imports(connection)
    lock = text(f"""{_HARD_BOUNCES} WHERE {_CAN_BE_JUDGED} AND id = ANY (:ids) AND {view.condition}
        ORDER BY address_key, scope FOR UPDATE OF suppression""")
    rows = (await connection.execute(lock, view.values | {"ids": list(ids)})).all()
    reviewer = _BounceReviewer(connection, keyring, view)
    lifted = [misjudged for row in sorted(rows, key=lambda row: row.id) if (misjudged := await reviewer.judge(row))]
    await lift_suppressions(connection, [int(one.id) for one in lifted])
    return lifted


def _is_abridged(reply: str) -> bool:
    """A long reply is stored cut short, and old events about private mail hold only the status code."""
    return reply.endswith("…") or bool(_ONLY_A_STATUS.fullmatch(reply))


class _BounceReviewer:
    def __init__(self, connection: AsyncConnection, keyring: KeyRing, view: View) -> None:
        self._connection = connection
        self._keyring = keyring
        self._view = view
        self._latest_post: tuple[int, dict[str, list[Report]]] | None = None
        self.bytes_read = 0

    async def judge(self, row: Row[Any]) -> MisjudgedBounce | None:
        """Every reply that was called hard must name another cause, and no reply may show that the address is dead."""
        # Such a suppression may be the only record of the person's opt-out.
        if names_an_opt_out(row.reply):
            return None
        if row.source.startswith("provider "):
            if not (_is_abridged(row.reply) or names_another_cause(row.reply)):
                return None
        # An operator's or an import's note counts only if it quotes a server.
        elif not (names_another_cause(row.reply) and has_status_code(row.reply)):
            return None
        values = {"id": row.id, "key": row.address_key, "created_at": row.created_at, "reply": row.reply}
        history = (await self._connection.execute(_HISTORY, values)).all()
        if len(history) > MAX_HISTORY:
            return None
        evidence = row.reply
        for reply, called_hard, inbox_id, unmatched in history:
            whole = await self._whole_reply(inbox_id, row.address_key) if inbox_id and _is_abridged(reply) else None
            if whole is None and unmatched:
                continue
            words = whole or reply
            if classify_bounce("", words).dead or (called_hard and not names_another_cause(words)):
                return None
            if names_an_opt_out(words):
                return None
            if whole and called_hard and reply == row.reply:
                evidence = summarize_bounce(whole)
        if not names_another_cause(evidence):
            return None
        source = row.source
        if self._view.bound and row.tenant is None:
            source, evidence = HIDDEN_SOURCE, summarize_bounce(evidence)
        return MisjudgedBounce(
            id=str(row.id),
            address=row.address,
            tenant=row.tenant,
            source=source,
            created_at=row.created_at,
            evidence=evidence,
        )

    async def _whole_reply(self, inbox_id: int, key: str) -> str | None:
        """Reads the reply from the stored webhook post. If it has several for the address, returns the worst."""
        if self._latest_post is None or self._latest_post[0] != inbox_id:
            self._latest_post = (inbox_id, await self._read_post(inbox_id))
        reports = self._latest_post[1].get(key, ())
        worst = max(
            reports, key=lambda one: (one.bounce is Bounce.HARD, not names_another_cause(one.detail)), default=None
        )
        return worst.detail if worst else None

    async def _read_post(self, inbox_id: int) -> dict[str, list[Report]]:
        post = (await self._connection.execute(_PAYLOAD, {"id": inbox_id})).first()
        if post is None:
            return {}
        self.bytes_read += len(post.sealed_payload)
        try:
            return await asyncio.to_thread(_bounces_in, post.kind, PAYLOADS.open_row(self._keyring, post))
        except UnsealError:
            return {}


def _bounces_in(kind: str, payload: bytes) -> dict[str, list[Report]]:
    by_key = defaultdict(list)
    for _, report in read_post(kind, payload):
        with suppress(SuppressionError):
            for address in report.addresses if report.bounce else ():
                by_key[suppression_key(address)].append(report)
    return by_key
