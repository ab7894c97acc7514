"""Erases a person from received mail. Its bytes are encoded and may be signed, so they are deleted, never blanked."""

from collections.abc import Awaitable, Callable, Collection
from functools import partial

from sqlalchemy import ARRAY, BigInteger, ColumnElement, and_, any_, exists, literal, select

from postroom.errors import ConflictError
from postroom_core.admin.erasure.mentions import ERASED_ADDRESS, Mentions
from postroom_core.admin.erasure.payloads import ADVICE
from postroom_core.admin.erasure.person import mail_to, rows_of
from postroom_core.admin.erasure.state import BATCH_SIZE, Erasure
from postroom_core.email.tokens import TokenReader
from postroom_core.inbound.arrivals import ENVELOPE_JSON
from postroom_core.inbound.recipients import known_recipients
from postroom_core.mime.searchable import searchable_texts
from postroom_core.runtime.loops import transact_with_retry
from postroom_core.runtime.worker import WORKERS, TimeLimitError
from postroom_core.storage.deletion import delete_received_content, delete_received_with_envelopes, in_small_batches
from postroom_core.storage.scans import scan_decrypted
from postroom_core.storage.tables import HEADINGS, PAYLOADS, RECEIVED_MAIL
from postroom_core.tenants.scope import covers
from postroom_schema.tables.delivery import delivery
from postroom_schema.tables.email import email_recipient
from postroom_schema.tables.feedback import email_webhook_inbox
from postroom_schema.tables.inbound import inbound_content, inbound_message

# One mail may take this much CPU time. The largest ordinary one needs about a tenth of it.
SEARCH_SECONDS, SECONDS_PER_ADDRESS = 60, 3

_mail = inbound_message.c
_IS_UNREAD = and_(_mail.status == "NEW", exists().where(delivery.c.id == _mail.id))


async def _search(erasure: Erasure, function: Callable[[bytes], bool], raw: bytes, *, if_too_slow: bool) -> bool:
    """Only a mail that was made to be slow runs out of time."""
    async with WORKERS.lease("erasure") as worker:
        try:
            return await worker.run(SEARCH_SECONDS + SECONDS_PER_ADDRESS * len(erasure.addresses), function, raw)
        except TimeLimitError:
            return if_too_slow


def _quotes_token_of(tokens: TokenReader, message_ids: Collection[int], raw: bytes) -> bool:
    return any(token.message_id in message_ids for text in searchable_texts(raw) for token in tokens.find_in(text))


async def require_read_mail(erasure: Erasure) -> None:
    """An unread mail may be their complaint, which would be lost if the message that it is about went first.

    Only a valid token holds up the erasure, because any stranger can send mail that names the address.
    """
    unread = await _unread_mail(erasure)
    async with erasure.database.autocommit() as connection:
        if not (sent := set(await connection.scalars(mail_to(erasure.keys, erasure.tenants))) if unread else None):
            return
        tokens = await TokenReader.load(connection, erasure.keyring)
    async for row, raw in scan_decrypted(erasure.runtime, RECEIVED_MAIL, _among(inbound_content.c.id, unread)):
        token = tokens.read_address(unread[row.id])
        came_to_their_token = token is not None and token.message_id in sent
        if came_to_their_token or await _search(
            erasure, partial(_quotes_token_of, tokens, sent), raw, if_too_slow=False
        ):
            # A caller who is bound to tenants cannot see the webhook inbox.
            advice = f"; it is inbox entry {row.id}, so {ADVICE}" if erasure.tenants is None else ""
            raise ConflictError(f"nothing was erased: a received mail about their mail has yet to be processed{advice}")


async def _unread_mail(erasure: Erasure) -> dict[int, str]:
    """Returns the envelope's recipient, which may be empty, of each mail that the inbox processor has yet to read."""
    async with erasure.database.autocommit() as connection:
        unread = dict.fromkeys(await connection.scalars(select(_mail.id).where(_IS_UNREAD)), "")
    if unread:
        async for row, plain in scan_decrypted(erasure.runtime, PAYLOADS, _among(email_webhook_inbox.c.id, unread)):
            unread[row.id] = ENVELOPE_JSON.validate_json(plain).recipient or ""
    return unread


def _among(column: ColumnElement[int], ids: Collection[int]) -> ColumnElement[bool]:
    return column == any_(literal(list(ids), ARRAY(BigInteger)))


async def erase_received_mail(erasure: Erasure) -> None:
    """Deletes their own mail whole, and the content of others' mail that names them or answers a mail they shared."""
    recipient = email_recipient.c
    answers_them = _mail.message_id.in_(mail_to(erasure.keys, erasure.tenants))
    has_other_recipients = exists().where(
        recipient.message_id == _mail.message_id, recipient.address_key.not_in([*erasure.keys, ERASED_ADDRESS])
    )
    naming = await _find_naming(erasure)
    # The search takes long, so what an index finds is looked up after it.
    own = {
        **await _sizes(erasure, _mail.sender_key.in_(erasure.keys)),
        **await _sizes(erasure, answers_them, ~has_other_recipients),
    }
    has_content = exists().where(inbound_content.c.id == _mail.id)
    quoting = {
        **await _sizes(erasure, answers_them, has_content),
        **await _sizes(erasure, _among(_mail.id, naming), ~_IS_UNREAD),
    }
    others = {id: size for id, size in quoting.items() if id not in own}
    # An unread mail stays, because it may be somebody else's complaint.
    erasure.report_unfinished("received mail", naming - others.keys() - own.keys())
    erasure.counts.update(received=len(own), other_received=len(others))
    if erasure.dry_run:
        erasure.dry_run.delete(inbound_message, own)
        erasure.dry_run.update(email_webhook_inbox, own, sealed_payload=None)
    else:
        await _delete(erasure, delete_received_with_envelopes, own)
        await _delete(erasure, delete_received_content, others)


async def _find_naming(erasure: Erasure) -> set[int]:
    if not erasure.sought_in_received:
        return set()
    mentions = Mentions(erasure.sought_in_received)
    names_them = partial(_search, erasure, mentions.found_in_mail, if_too_slow=True)
    unread = [] if erasure.tenants is None else await _unread_at_own_routes(erasure)
    # The heading also holds the envelope's recipient, whom the mail itself need not name.
    found = {row.id async for row, plain in erasure.decrypted(HEADINGS) if mentions.found_in(plain.decode())}
    async for row, raw in erasure.decrypted(RECEIVED_MAIL):
        if row.id not in found and await names_them(raw):
            found.add(row.id)
    async for row, raw in scan_decrypted(erasure.runtime, RECEIVED_MAIL, _among(inbound_content.c.id, unread)):
        if await names_them(raw):
            found.add(row.id)
    return found


async def _unread_at_own_routes(erasure: Erasure) -> list[int]:
    """An unread mail has no tenant yet, so an erasure within some tenants goes by the route in its envelope."""
    async with erasure.database.autocommit() as connection:
        known = await known_recipients(erasure.keyring).current(connection)
    routes = {id: known.route(recipient) for id, recipient in (await _unread_mail(erasure)).items()}
    return [id for id, route in routes.items() if route and covers(erasure.tenants, route.tenant)]


async def _sizes(erasure: Erasure, *conditions: ColumnElement[bool]) -> dict[int, int]:
    query = select(_mail.id, _mail.size).where(rows_of(inbound_message, erasure.tenants), *conditions)
    async with erasure.database.autocommit() as connection:
        return dict((await connection.execute(query)).all())


async def _delete(erasure: Erasure, delete: Callable[..., Awaitable[None]], sizes: dict[int, int]) -> None:
    for ids in in_small_batches(sorted(sizes.items()), BATCH_SIZE):
        await transact_with_retry(erasure.database, partial(delete, ids=ids))
