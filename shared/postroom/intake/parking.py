"""A command that crashes intake is kept, encrypted, to be replayed once the fault has been fixed."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel
from sqlalchemy import delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.choices import Lane
from postroom.email.addresses import address_key, mask_address
from postroom.errors import NotFoundError
from postroom.intake.command import Command
from postroom.intake.decoding import decode_body
from postroom.intake.kind import Kind
from postroom.keyring import KeyRing
from postroom.logs import describe
from postroom_schema.tables.intake import parked_command

_PURPOSE = "parked_command"


class ParkedCommand(BaseModel, frozen=True):
    id: str
    created_at: datetime
    kind: str
    producer: str
    idempotency_key: str | None
    amqp_message_id: str | None
    recipients: list[str]
    """Masked."""
    error: str


async def park(
    connection: AsyncConnection, keyring: KeyRing, kind: Kind[Any], command: Command, error: Exception
) -> int:
    parked_id: int = (await connection.execute(select(func.nextval("parked_command_id_seq")))).scalar_one()
    await connection.execute(
        insert(parked_command).values(
            id=parked_id,
            kind=kind.name,
            producer=command.producer,
            lane=command.lane,
            idempotency_key=command.key,
            amqp_message_id=command.message_id,
            position=command.position,
            receipt=command.receipt,
            address_keys=kind.address_keys(command),
            error=" ".join(describe(error).values()),
            sealed_command=keyring.subkeys(_PURPOSE).seal(command.decoded.text.encode(), parked_id),
        )
    )
    return parked_id


async def find_parked(
    connection: AsyncConnection,
    *,
    key: str | None = None,
    address: str | None = None,
    before: int | None = None,
    limit: int = 50,
) -> list[ParkedCommand]:
    """Newest first. `before` is the last id of the previous page."""
    parked = parked_command.c
    shown = [column for column in parked if column is not parked.sealed_command]
    query = select(*shown).order_by(parked.id.desc()).limit(limit)
    if key is not None:
        query = query.where(parked.idempotency_key == key)
    if address is not None:
        query = query.where(parked.address_keys.contains([address_key(address)]))
    if before is not None:
        query = query.where(parked.id < before)
    return [
        ParkedCommand.model_validate(
            dict(row) | {"id": str(row["id"]), "recipients": [mask_address(found) for found in row["address_keys"]]}
        )
        for row in (await connection.execute(query)).mappings()
    ]


async def load_parked(connection: AsyncConnection, keyring: KeyRing, parked_id: int) -> tuple[str, Command]:
    """Its kind's name and the command, with the key that it had, so that replaying it twice stores it once."""
    row = (await connection.execute(select(parked_command).filter_by(id=parked_id))).one_or_none()
    if row is None:
        raise NotFoundError(f"there is no parked command {parked_id}")
    (decoded,) = decode_body(keyring.subkeys(_PURPOSE).open(row.sealed_command, parked_id)).commands
    return row.kind, Command(decoded, row.producer, Lane(row.lane), row.amqp_message_id, row.position, row.receipt)


async def forget_parked(connection: AsyncConnection, parked_id: int) -> None:
    if not (await connection.execute(delete(parked_command).filter_by(id=parked_id))).rowcount:
        raise NotFoundError(f"there is no parked command {parked_id}")
