"""Loads a received mail and has a worker process read it, before the transaction that acts on it begins."""

from sqlalchemy import select

from postroom_core.inbound.arrivals import ENVELOPE_JSON
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.worker import WORKERS, TimeLimitError, WorkerError
from postroom_core.storage.tables import PAYLOADS, RECEIVED_MAIL
from postroom_inbox_processor.mail.reading import Reading, read_mail, unreadable
from postroom_schema.tables.feedback import email_webhook_inbox as inbox
from postroom_schema.tables.inbound import inbound_content

READ_SECONDS = 20
SMALL_BYTES = 256 * 1024


async def read_stored_mail(runtime: Runtime, id: int, size: int) -> Reading | None:
    """Returns None if the mail has been deleted."""
    stored = select(inbox.c.id, inbox.c.sealed_payload, inbound_content.c.sealed_mail).where(
        inbox.c.id == id, inbound_content.c.id == inbox.c.id, inbox.c.sealed_payload.is_not(None)
    )
    # Small and large mail each get one worker. A mail is loaded only in its turn, which bounds the memory.
    async with WORKERS.lease(("received mail", size > SMALL_BYTES)) as worker:
        async with runtime.database.autocommit() as connection:
            row = (await connection.execute(stored)).first()
        if row is None:
            return None
        envelope = ENVELOPE_JSON.validate_json(PAYLOADS.open_row(runtime.keyring, row))
        try:
            return await worker.run(READ_SECONDS, read_mail, RECEIVED_MAIL.open_row(runtime.keyring, row), envelope)
        except (TimeLimitError, WorkerError) as error:
            log.warning("received_mail_unreadable", delivery_id=id, **describe_error(error))
            return unreadable(envelope)
