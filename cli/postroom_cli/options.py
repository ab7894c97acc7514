"""Arguments and options that several commands take."""

from datetime import datetime
from typing import Annotated

import typer

from postroom.errors import PostroomError
from postroom_core.email.search import parse_id
from postroom_core.runtime.settings import parse_time

MAX_ID = 2**63 - 1

Id = Annotated[int, typer.Argument(metavar="ID", parser=parse_id)]
OptionalId = Annotated[int | None, typer.Argument(metavar="[ID]", parser=parse_id)]
Ids = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", min=1, max=MAX_ID)]
Text = Annotated[str | None, typer.Option()]
Before = Annotated[int | None, typer.Option(min=1, max=MAX_ID, help="The last id of the previous page.")]
Limit = Annotated[int, typer.Option(min=1, max=10_000)]
LongLimit = Annotated[int, typer.Option(min=1, max=100_000)]
Key = Annotated[str | None, typer.Option("--key", "--idempotency-key", help="The idempotency key.")]
SendAfter = Annotated[str | None, typer.Option(help="When to send it, in ISO 8601 with an offset.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check the command, and store nothing.")]
Time = Annotated[str | None, typer.Option(help="An ISO 8601 date or time; UTC unless it has an offset.")]
TenantOption = Annotated[str | None, typer.Option("--tenant", help="Keep to this tenant.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def read_time(option: str, typed: str | None) -> datetime | None:
    try:
        return None if typed is None else parse_time(typed)
    except ValueError as error:
        raise PostroomError(f"{option} {error}") from None
