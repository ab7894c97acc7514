"""A command that crashes intake is kept, encrypted, to be replayed once the fault has been fixed."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

from prometheus_client import Counter
from pydantic import BaseModel
from sqlalchemy import delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom.errors import NotFoundError
from postroom.results import Reason, Refusal, Result, ResultStatus
from postroom_core.intake.command import Command, with_receipt
from postroom_core.intake.decoder import DecodedCommand, decode_body
from postroom_core.runtime.addresses import address_key, mask_address
from postroom_core.runtime.keyring import KeyRing
from postroom_core.runtime.logs import log
from postroom_schema.tables.intake import parked_command

_PURPOSE = "parked_command"

PARKED = Counter("postroom_commands_parked", "Commands that crashed intake and wait to be replayed")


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


class ParkedLabels(NamedTuple):
    """What a parked command is found by, and erased by."""

    key: str | None
    address_keys: list[str]


def parked_labels(command: Command, address_keys: Callable[[Command], list[str]]) -> ParkedLabels:
    return ParkedLabels(command.key, address_keys(command))


async def park(
    connection: AsyncConnection,
    keyring: KeyRing,
    kind: str,
    command: Command,
    labels: ParkedLabels,
    cause: Mapping[str, str],
) -> int:
    """The command is not decoded here, and may be a whole array. Call `report_parked` after the commit."""
    parked_id: int = (await connection.execute(select(func.nextval("parked_command_id_seq")))).scalar_one()
    await connection.execute(
        insert(parked_command).values(
            id=parked_id,
            kind=kind,
            producer=command.producer,
            lane=command.lane,
            idempotency_key=labels.key,
            amqp_message_id=command.message_id,
            position=command.position,
            receipt=command.receipt,
            address_keys=labels.address_keys,
            error=" ".join(cause.values()),
            sealed_command=keyring.subkeys(_PURPOSE).seal(command.decoded.json, parked_id),
        )
    )
    return parked_id


def report_parked(kind: str, parked_id: int, cause: Mapping[str, str]) -> Result:
    """Tells the operator, and returns what to tell the producer."""
    PARKED.inc()
    log.error("command_parked", kind=kind, parked_id=parked_id, **cause)
    message = f"Postroom failed on this command and keeps it as parked command {parked_id}, for an operator"
    return Result(status=ResultStatus.REFUSED, reasons=[Reason(code="parked", field=None, message=message)])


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


async def load_parked(connection: AsyncConnection, keyring: KeyRing, parked_id: int) -> tuple[str, list[Command]]:
    """Its kind's name and its commands, with the keys that they had, so that replaying it twice stores them once."""
    row = (await connection.execute(select(parked_command).filter_by(id=parked_id))).one_or_none()
    if row is None:
        raise NotFoundError(f"there is no parked command {parked_id}")
    try:
        decoded = decode_body(keyring.subkeys(_PURPOSE).open(row.sealed_command, parked_id)).commands
    except Refusal as refusal:
        decoded = [DecodedCommand(fields={}, flaws=tuple(refusal.reasons))]
    commands = (
        Command(one, row.producer, Lane(row.lane), row.amqp_message_id, row.position + at)
        for at, one in enumerate(decoded)
    )
    return row.kind, with_receipt(commands, row.receipt)


async def forget_parked(connection: AsyncConnection, parked_id: int) -> None:
    if not (await connection.execute(delete(parked_command).filter_by(id=parked_id))).rowcount:
        raise NotFoundError(f"there is no parked command {parked_id}")
