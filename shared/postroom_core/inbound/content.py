"""Opens a received mail's content. It is parsed on every read, in a worker process, and holds no connection then."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError, NotFoundError
from postroom.inbound import InboundAttachment, InboundBody, InboundMessage
from postroom.results import Refusal
from postroom_core.inbound.arrivals import MAX_MAIL_BYTES
from postroom_core.inbound.inline_images import embed_images
from postroom_core.mime.heading import HEADING_JSON, Heading, read_heading
from postroom_core.mime.mail import File
from postroom_core.mime.raw import RawMime
from postroom_core.mime.received import read_body, read_file
from postroom_core.runtime.byte_limit import ByteLimit, NoRoomError
from postroom_core.runtime.keyring import KeyRing
from postroom_core.runtime.worker import WORKERS, TimeLimitError, WorkerError
from postroom_core.storage.tables import HEADINGS, RECEIVED_MAIL
from postroom_schema.tables.inbound import inbound_content

T = TypeVar("T")

PARSE_SECONDS = 15
# This is below the client's 30 s, so that it gets an answer and can try again.
ROOM_SECONDS = 20
CUT_SHORT = "Only a part of this mail could be stored."

_ROOM = ByteLimit(2 * MAX_MAIL_BYTES)


@asynccontextmanager
async def room_for(reader: Hashable, mail: InboundMessage) -> AsyncIterator[None]:
    """Limits the bytes of mail that this process has open. One reader gets half of the room."""
    async with AsyncExitStack() as room:
        try:
            async with asyncio.timeout(ROOM_SECONDS):
                await room.enter_async_context(_ROOM.hold(reader, mail.size))
        except TimeoutError:
            raise NoRoomError("too much received mail is being read at once; try again") from None
        yield


@dataclass(frozen=True, slots=True)
class OpenMail:
    mail: InboundMessage
    reader: Hashable
    """Readers take turns at the worker processes."""
    raw: bytes = field(repr=False)
    heading: Heading | None = field(repr=False)
    """It is None unless the inbox processor has read the mail."""

    async def body(self) -> InboundBody:
        body = await self._parse(read_body)
        heading = self.heading or await self._parse(_read_heading)
        fields = {
            name: getattr(heading, name)
            for name in ("subject", "to", "cc", "reply_to", "delivered_to", "date", "rfc_message_id")
        }
        return InboundBody(
            **fields,
            from_=heading.sender,
            text=body.text,
            reply_text=body.reply_text,
            html=body.html,
            attachments=[InboundAttachment.model_validate(file) for file in body.files],
            problems=[CUT_SHORT, *body.problems] if self.mail.incomplete else [*body.problems],
        )

    async def with_images(self, body: InboundBody) -> InboundBody:
        """Replaces the `cid:` links of its HTML with `data:` URLs."""
        positions = {one.content_id: one.position for one in reversed(body.attachments) if one.content_id}
        if not (body.html and positions):
            return body
        try:
            return body.model_copy(update={"html": await self._parse(embed_images, body.html, positions)})
        except ConflictError:
            return body.model_copy(update={"problems": [*body.problems, "Its images took too long to read."]})

    async def attachment(self, position: int) -> File:
        if self.mail.incomplete:
            raise self._unreadable("only a part of it could be stored, so its attachments may be cut short")
        if (file := await self._parse(read_file, position)) is None:
            raise NotFoundError(f"received mail {self.mail.id} has no attachment {position}")
        return file

    async def _parse(self, function: Callable[..., T], *arguments: object) -> T:
        """Calls the function with the raw mail and the arguments."""
        try:
            async with WORKERS.lease(self.reader) as worker:
                return await worker.run(PARSE_SECONDS, function, self.raw, *arguments)
        except Refusal as refusal:
            raise self._unreadable(refusal.reasons[0].message) from None
        except TimeLimitError:
            raise self._unreadable(f"that took more than {PARSE_SECONDS} seconds") from None
        except WorkerError as error:
            raise self._unreadable(str(error)) from None

    def _unreadable(self, why: str) -> ConflictError:
        return ConflictError(f"received mail {self.mail.id} cannot be read: {why}; download the raw mail instead")


def _read_heading(raw: bytes) -> Heading:
    return read_heading(RawMime.split(raw))


async def load_mail(connection: AsyncConnection, keyring: KeyRing, reader: Hashable, mail: InboundMessage) -> OpenMail:
    row = (await connection.execute(select(inbound_content).filter_by(id=int(mail.id)))).first()
    if row is None:
        raise ConflictError(f"the content of received mail {mail.id} has been deleted")
    heading = HEADING_JSON.validate_json(HEADINGS.open_row(keyring, row)) if row.sealed_heading else None
    return OpenMail(mail, reader, RECEIVED_MAIL.open_row(keyring, row), heading)
