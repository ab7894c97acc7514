"""Reads everything that explains what happened to a message."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.messages import Message, MessageSummary
from postroom_api.console.status_explanation import Circumstances, read_circumstances
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin import audit_log
from postroom_core.admin.audit_log import AuditEntry, find_audit_entries
from postroom_core.admin.operation import requires
from postroom_core.email.lookup import get_message
from postroom_core.runtime.resources import Runtime
from postroom_core.suppressions.blocklist import Blocklist
from postroom_core.suppressions.store import Suppression, SuppressionFilter, find_suppressions
from postroom_core.suppressions.suppression import Scope

MAX_SUPPRESSED_RECIPIENTS = 10

_OPERATOR_ACTIONS = ("message.resend", "message.replay", "message.send_now", "message.cancel")
_CAPTIONS = text("""
    SELECT CAST(id AS text), subject, (
        SELECT concat_ws(' ', code, error) FROM delivery_attempt
        WHERE delivery_id = delivery.id AND number = delivery.attempt AND state IN ('WAITING', 'DEAD_LETTER', 'EXPIRED')
    )
    FROM email_message JOIN delivery USING (id) WHERE id = ANY (:ids)
""")


@dataclass(frozen=True, slots=True)
class Caption:
    """The words that a list shows beside a message's status."""

    subject: str = "Private subject"
    """SECURITY mail, classified mail and a notification's mail keep their subject only in the encrypted content."""
    failure: str | None = None
    """The provider's answer, if the latest attempt failed."""


@dataclass(frozen=True, slots=True)
class MessageHistory:
    message: Message
    caption: Caption
    circumstances: Circumstances
    operator_actions: list[AuditEntry]
    """They are sorted oldest first, and name their actor only to a caller who may read the audit log."""
    suppressions: dict[str, list[Suppression]]
    """For the first few suppressed recipients, these would stop the message if it were sent now."""


async def read_captions(connection: AsyncConnection, messages: Iterable[MessageSummary]) -> dict[str, Caption]:
    captions = {message.id: Caption() for message in messages}
    for id, subject, failure in await connection.execute(_CAPTIONS, {"ids": [int(id) for id in captions]}):
        captions[id] = Caption(subject or captions[id].subject, failure)
    return captions


async def _suppressions_against(
    connection: AsyncConnection, blocklist: Blocklist, message: Message
) -> dict[str, list[Suppression]]:
    addresses = [recipient.address for recipient in message.recipients if "@" in recipient.address]
    blocked = await blocklist.look_up(connection, addresses)
    against = {}
    for address in [address for address in addresses if blocked.reason(address, message.category)][
        :MAX_SUPPRESSED_RECIPIENTS
    ]:
        found = await find_suppressions(connection, blocklist, SuppressionFilter(address=address))
        against[address] = [one for one in found if one.scope in (Scope.ALL, message.category)]
    return against


@requires(Permission.VIEW, to="read a message's history")
async def get(runtime: Runtime, caller: Caller, message_id: int) -> MessageHistory:
    async with runtime.database.transaction() as connection:
        # All parts come from one snapshot. Otherwise a send between two reads would make them contradict each other.
        await connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        message = await get_message(connection, message_id)
        entries = await find_audit_entries(connection, target=str(message_id), limit=200)
        hidden = {} if audit_log.find.allows(caller) else {"actor": "an operator"}
        return MessageHistory(
            message,
            (await read_captions(connection, [message]))[message.id],
            await read_circumstances(connection, message),
            [entry.model_copy(update=hidden) for entry in reversed(entries) if entry.action in _OPERATOR_ACTIONS],
            await _suppressions_against(connection, Blocklist(runtime), message),
        )
