"""The `postroom send` command. It acts as a producer, not as an operator, so it goes straight to intake."""

import json
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from postroom.commands import MAX_FILE_BYTES, Attachment
from postroom.enums import Lane
from postroom.errors import PostroomError
from postroom.results import Result, ResultStatus
from postroom_cli.operator import run_with_runtime
from postroom_cli.options import AsJson, DryRun, Key, SendAfter, Text
from postroom_cli.output import print_result
from postroom_core.access.producers import DEFAULT_PRODUCER
from postroom_core.email.intake import EmailHandler
from postroom_core.intake.command import receive
from postroom_core.intake.handler import CommandHandler
from postroom_core.intake.intake import Intake
from postroom_core.runtime.resources import Runtime

app = typer.Typer()

Addresses = Annotated[list[str] | None, typer.Option(help="May be repeated.")]


def command_body(fields: Mapping[str, object], name: str, typed_json: str) -> bytes:
    """The field `name` is inserted exactly as it was typed, so that 19.90 keeps its last digit."""
    try:
        json.loads(typed_json)
    except (ValueError, RecursionError):
        raise PostroomError(f"""--{name} must be JSON, such as '{{"name": "Pat"}}'""") from None
    return f'{{"{name}": {typed_json}, {json.dumps(fields)[1:]}'.encode(errors="surrogateescape")


def submit(
    handler: Callable[[Runtime], CommandHandler[Any]], body: bytes, *, dry_run: bool, lane: Lane = Lane.URGENT
) -> Result:
    async def take_in(runtime: Runtime) -> Result:
        async with aclosing(Intake(runtime, handler(runtime))) as intake:
            # The command goes from here into the database, encrypted, so `require_sealed` has nothing to protect.
            commands = [replace(one, in_clear=False) for one in receive(body, DEFAULT_PRODUCER, lane).commands]
            return (await (intake.check if dry_run else intake.take_in)(commands))[0]

    return run_with_runtime(take_in)


def _attachment(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PostroomError(f"{path} is over the {MAX_FILE_BYTES:,} bytes of files that a mail may carry")
    return Attachment(filename=path.name, content=path.read_bytes()).model_dump()


@app.command()
def send(
    to: Addresses = None,
    cc: Addresses = None,
    bcc: Addresses = None,
    sender: Annotated[str | None, typer.Option("--from")] = None,
    track_replies: Annotated[bool | None, typer.Option(help="Put a signed address into Reply-To.")] = None,
    in_reply_to: Annotated[str | None, typer.Option(help="The id of the received mail to answer.")] = None,
    subject: Text = None,
    markdown: Text = None,
    html: Text = None,
    text: Text = None,
    template: Text = None,
    variables: Annotated[str, typer.Option(help="A JSON object.")] = "null",
    locale: Text = None,
    time_zone: Annotated[str | None, typer.Option(help="The reader's, such as Asia/Tokyo.")] = None,
    tenant: Annotated[str | None, typer.Option(help="The tenant to send for.")] = None,
    brand: Text = None,
    category: Text = None,
    provider: Text = None,
    attach: Annotated[list[Path] | None, typer.Option(exists=True, dir_okay=False, help="May be repeated.")] = None,
    send_after: SendAfter = None,
    key: Key = None,
    bulk: Annotated[bool, typer.Option("--bulk", help="Use the bulk lane.")] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Store one mail for sending. Exits 1 if it is refused or all its recipients are suppressed."""
    fields: dict[str, object] = {"to": to, "cc": cc, "bcc": bcc, "from": sender, "subject": subject, "html": html}
    fields |= {"text": text, "template": template, "locale": locale, "brand": brand, "category": category}
    fields |= {"provider": provider, "send_after": send_after, "idempotency_key": key, "source": "postroom send"}
    fields |= {"markdown": markdown, "time_zone": time_zone, "tenant": tenant}
    fields |= {"track_replies": track_replies, "in_reply_to": in_reply_to}
    attachments = [_attachment(path) for path in attach] if attach else None
    body = command_body(fields | {"attachments": attachments}, "variables", variables)
    result = submit(EmailHandler, body, dry_run=dry_run, lane=Lane.BULK if bulk else Lane.URGENT)
    print_result(result, as_json)
    raise typer.Exit(result.status in (ResultStatus.REFUSED, ResultStatus.SUPPRESSED))
