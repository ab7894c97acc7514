"""`postroom send`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from postroom.choices import Lane
from postroom.commands import MAX_COMMAND_BYTES, Attachment
from postroom.email.intake import EmailKind
from postroom.errors import PostroomError
from postroom.intake.command import DEFAULT_PRODUCER
from postroom.intake.intake import Intake, receive
from postroom.results import Result, ResultStatus
from postroom.service.runtime import Runtime
from postroom_cli.operator import operate
from postroom_cli.output import AsJson, print_result

app = typer.Typer()

Text = Annotated[str | None, typer.Option()]
Addresses = Annotated[list[str] | None, typer.Option(help="May be repeated.")]


def _attachment(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_COMMAND_BYTES:
        raise PostroomError(f"{path} is over the {MAX_COMMAND_BYTES:,} bytes that a command may hold")
    return Attachment(filename=path.name, content=path.read_bytes()).model_dump()


@app.command()
def send(
    to: Addresses = None,
    cc: Addresses = None,
    bcc: Addresses = None,
    sender: Annotated[str | None, typer.Option("--from")] = None,
    subject: Text = None,
    markdown: Text = None,
    html: Text = None,
    text: Text = None,
    template: Text = None,
    variables: Annotated[str, typer.Option(help="A JSON object.")] = "null",
    locale: Text = None,
    brand: Text = None,
    category: Text = None,
    provider: Text = None,
    attach: Annotated[list[Path] | None, typer.Option(exists=True, dir_okay=False, help="May be repeated.")] = None,
    send_after: Annotated[str | None, typer.Option(help="ISO 8601 with an offset.")] = None,
    key: Annotated[str | None, typer.Option("--key", "--idempotency-key", help="The idempotency key.")] = None,
    bulk: Annotated[bool, typer.Option("--bulk", help="Use the bulk lane.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check it; store nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Store one mail for sending. Exits 1 if it is refused or all its recipients are suppressed."""
    try:
        json.loads(variables)
    except (ValueError, RecursionError):
        raise PostroomError("""--variables must be JSON, such as '{"name": "Pat"}'""") from None
    fields = {"to": to, "cc": cc, "bcc": bcc, "from": sender, "subject": subject, "markdown": markdown, "html": html}
    fields |= {"text": text, "template": template, "locale": locale, "brand": brand, "category": category}
    fields |= {"provider": provider, "send_after": send_after, "idempotency_key": key, "source": "postroom send"}
    rest = json.dumps(fields | {"attachments": [_attachment(path) for path in attach] if attach else None})
    # The variables go in as they were typed, so that 19.90 keeps its last digit.
    body = f'{{"variables": {variables}, {rest[1:]}'.encode(errors="surrogateescape")

    async def submit(runtime: Runtime) -> Result:
        intake = Intake(runtime, EmailKind(runtime))
        commands = receive(body, DEFAULT_PRODUCER, Lane.BULK if bulk else Lane.URGENT).commands
        try:
            return (await (intake.check if dry_run else intake.take_in)(commands))[0]
        finally:
            await intake.kind.close()

    result = operate(submit)
    print_result(result, as_json)
    raise typer.Exit(result.status in (ResultStatus.REFUSED, ResultStatus.SUPPRESSED))
