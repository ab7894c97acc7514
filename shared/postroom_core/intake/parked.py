"""Parks a command that crashes intake. It is kept encrypted, and can be replayed once the fault has been fixed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from prometheus_client import Counter
from sqlalchemy import delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import DEFAULT_TENANT
from postroom.enums import Lane
from postroom.errors import NotFoundError
from postroom.results import Reason, Result, ResultStatus
from postroom_core.intake.command import Command, receive, with_receipts
from postroom_core.intake.refusals import CommandSummary, read_page
from postroom_core.runtime.keyring import KeyRing
from postroom_core.runtime.logs import log
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.tables import PARKED_COMMANDS
from postroom_core.tenants.scope import NO_TENANT
from postroom_schema.tables.intake import parked_command

PARKED = Counter("postroom_commands_parked", "Commands that crashed intake and wait to be replayed")


class ParkedCommand(CommandSummary, frozen=True):
    recipients: list[str]
    """The addresses are masked."""
    error: str


class ParkedLabels(NamedTuple):
    """The values by which a parked command can be found and erased."""

    key: str | None
    address_keys: list[str]


async def park(runtime: Runtime, kind: str, command: Command, labels: ParkedLabels, cause: Mapping[str, str]) -> Result:
    """Stores the command, which may be a whole array, without decoding it. Returns the result for its producer."""
    async with runtime.database.transaction() as connection:
        parked_id: int = (await connection.execute(select(func.nextval("parked_command_id_seq")))).scalar_one()
        await connection.execute(
            insert(parked_command).values(
                id=parked_id,
                kind=kind,
                producer=command.producer,
                tenant=command.tenant,
                lane=command.lane,
                idempotency_key=labels.key,
                amqp_message_id=command.message_id,
                position=command.position,
                receipt=command.receipt,
                address_keys=labels.address_keys,
                error=" ".join(cause.values()),
                sealed_command=PARKED_COMMANDS.seal(runtime.keyring, command.decoded.json, id=parked_id),
            )
        )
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
    query = select(*(column for column in parked_command.c if column.name != "sealed_command"))
    if key is not None:
        query = query.filter_by(idempotency_key=key)
    return [ParkedCommand.model_validate(row) for row in await read_page(connection, query, address, before, limit)]


async def load_parked(connection: AsyncConnection, keyring: KeyRing, parked_id: int) -> tuple[str, list[Command]]:
    """Returns the handler's name and the commands. They keep their keys, so a second replay stores nothing new."""
    row = (await connection.execute(select(parked_command).filter_by(id=parked_id))).one_or_none()
    if row is None:
        raise NotFoundError(f"there is no parked command {parked_id}")
    batch = receive(PARKED_COMMANDS.open_row(keyring, row), row.producer, Lane(row.lane), row.amqp_message_id)
    # A key may have implied the tenant, which the command itself then does not name.
    allowed = None if row.tenant in (NO_TENANT, DEFAULT_TENANT) else frozenset([row.tenant])
    commands = (
        replace(command, position=row.position + command.position, allowed_tenants=allowed)
        for command in batch.commands
    )
    return row.kind, with_receipts(commands, row.receipt)


async def delete_parked(connection: AsyncConnection, parked_id: int) -> None:
    if not (await connection.execute(delete(parked_command).filter_by(id=parked_id))).rowcount:
        raise NotFoundError(f"there is no parked command {parked_id}")
