import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Annotated

import typer

from postroom.addresses import Mailbox
from postroom.errors import PostroomError
from postroom.inbound import InboundBody, InboundMessage, InboundStatus
from postroom_cli.inbound_parse import parse
from postroom_cli.inbound_sample import sample
from postroom_cli.operator import local_caller, run_for_tenant, run_operation, run_with_runtime
from postroom_cli.options import MAX_ID, AsJson, Before, Id, Limit, TenantOption, Text, Time, read_time
from postroom_cli.output import Columns, complain, print_fields, print_json, print_line, print_list, print_table, say
from postroom_cli.private_files import STANDARD_OUTPUT, private_output
from postroom_core.access.callers import Caller
from postroom_core.access.tenant_choice import choose_tenant
from postroom_core.admin import inbound, inbound_content, inbound_sources
from postroom_core.admin.inbound_sources import RouteSummary, SourceSummary
from postroom_core.inbound.explanations import explain
from postroom_core.inbound.search import InboundFilter
from postroom_core.mime.mail import File
from postroom_core.mime.reports.model import MailKind
from postroom_core.runtime.resources import Runtime

app = typer.Typer(help="Look at received mail: replies, new mail, and bounces that come as mail.")
app.command()(parse)
app.command()(sample)

MessageId = Annotated[int | None, typer.Option(min=1, max=MAX_ID, metavar="ID", help="The id of a sent mail.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write; - is standard output.")]


@app.command("list")
def list_mail(
    status: Annotated[InboundStatus | None, typer.Option(case_sensitive=False)] = None,
    kind: Annotated[MailKind | None, typer.Option(case_sensitive=False)] = None,
    sender: Annotated[str | None, typer.Option("--sender", "--from", help="The address in From.")] = None,
    message_id: MessageId = None,
    route: Text = None,
    producer: Text = None,
    linked_table: Text = None,
    linked_id: Text = None,
    since: Time = None,
    until: Time = None,
    decided_since: Time = None,
    before: Before = None,
    limit: Limit = 50,
    tenant: TenantOption = None,
    as_json: AsJson = False,
) -> None:
    """List received mail, newest first."""
    wanted = InboundFilter(
        status=status,
        kind=kind,
        sender=sender,
        message_id=message_id,
        route=route,
        producer=producer,
        linked_table=linked_table,
        linked_id=linked_id,
        since=read_time("--since", since),
        until=read_time("--until", until),
        decided_since=read_time("--decided-since", decided_since),
    )
    found = run_for_tenant(tenant, inbound.find, wanted, before=before, limit=limit)
    columns: Columns[InboundMessage] = {"id": "id", "received": "received_at", "status": "status", "reason": "reason"}
    columns |= {"from": "sender", "message": "message_id", "route": "route"}
    print_list(found, as_json, columns, "No received mail. A bounce that was applied is an event of its message.")


@app.command()
def show(id: Id, tenant: TenantOption = None, as_json: AsJson = False) -> None:
    """Show a received mail and why it has its status, without its content."""
    mail = run_for_tenant(tenant, inbound.get, id)
    if as_json:
        print_json(mail)
        return
    print_fields(dict(mail) | {"linked_record": mail.linked_record and " ".join(mail.linked_record.values())})
    print()
    say(str(explain(mail)))


def _mailboxes(*mailboxes: Mailbox | None) -> str | None:
    """The address comes first, because a name can look like an address."""
    return ", ".join(f"{one.address} ({one.name})" if one.name else one.address for one in mailboxes if one) or None


def _print_body(body: InboundBody, text: str) -> None:
    people = {"from": _mailboxes(body.from_), "to": _mailboxes(*body.to), "cc": _mailboxes(*body.cc)}
    print_fields(people | {"subject": body.subject})
    if body.attachments:
        print()
        files = [(one.position, one.size, one.content_type, one.filename) for one in body.attachments]
        print_table(["attachment", "bytes", "type", "name"], files)
    print()
    for line in text.expandtabs().splitlines():
        say(line)
    for problem in body.problems:
        complain(f"warning: {problem}")


@app.command()
def body(
    id: Id,
    without_quote: Annotated[bool, typer.Option("--without-quote", help="Leave out the mail that it quotes.")] = False,
    tenant: TenantOption = None,
    as_json: AsJson = False,
) -> None:
    """Print a received mail's text and list its attachments; the JSON also has its HTML. Every read is audited."""
    content = run_for_tenant(tenant, inbound_content.read_body, id)
    if as_json:
        print_json(content)
    else:
        _print_body(content, content.reply_text if without_quote else content.text)


def _save(
    output: Path, tenant: str | None, opening: Callable[[Runtime, Caller], AbstractAsyncContextManager[File]]
) -> None:
    async def read(runtime: Runtime) -> bytes:
        async with opening(runtime, await choose_tenant(runtime, local_caller(), tenant)) as file:
            return file.content

    if output == STANDARD_OUTPUT and sys.stdout.isatty():
        raise PostroomError("a stranger's bytes could control this terminal; name a file, or use a pipe")
    with private_output(output) as target:
        target.write(run_with_runtime(read))
    if output != STANDARD_OUTPUT:
        say(f"Wrote {output}. It is not encrypted, and nothing has checked it for malware.")


@app.command()
def attachment(
    id: Id,
    position: Annotated[int, typer.Argument(min=0, help="Its number in `postroom inbound body`.")],
    output: Output,
    tenant: TenantOption = None,
) -> None:
    """Save an attachment. Every read is audited."""
    _save(output, tenant, lambda runtime, caller: inbound_content.open_attachment(runtime, caller, id, position))


@app.command()
def raw(id: Id, output: Output, tenant: TenantOption = None) -> None:
    """Save a mail as it arrived, even if it cannot be read. Every read is audited."""
    _save(output, tenant, lambda runtime, caller: inbound_content.open_raw(runtime, caller, id))


@app.command("route")
def route_mail(
    id: Id,
    message_id: MessageId = None,
    route: Annotated[str | None, typer.Option(help="A name from `inbound_routes`.")] = None,
    tenant: TenantOption = None,
    as_json: AsJson = False,
) -> None:
    """Route an UNMATCHED or REJECTED mail to a message, to a route, or else to what it is tied to."""
    mail = run_for_tenant(tenant, inbound.route, id, message_id=message_id, route=route)
    print_line(mail, as_json, str(explain(mail)))


@app.command()
def reject(
    id: Id,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Take a ROUTED mail back from its producer.")] = False,
    tenant: TenantOption = None,
    as_json: AsJson = False,
) -> None:
    """Reject an UNMATCHED mail. It is kept, and can still be routed."""
    print_line(run_for_tenant(tenant, inbound.reject, id, withdraw=withdraw), as_json, f"Rejected received mail {id}.")


@app.command()
def sources(as_json: AsJson = False) -> None:
    """List the mailboxes, with their condition, and the vendors that received mail comes from."""
    columns: Columns[SourceSummary] = {"name": "name", "kind": "kind", "location": "location"}
    columns["condition"] = lambda source: source.mailbox and source.mailbox.condition
    columns["last read"] = lambda source: source.mailbox and source.mailbox.polled_at
    columns["error"] = lambda source: source.mailbox and source.mailbox.error
    empty = "No sources. The listener, `postroom run inbound`, needs none."
    print_list(run_operation(inbound_sources.list_sources), as_json, columns, empty)


@app.command()
def routes(tenant: TenantOption = None, as_json: AsJson = False) -> None:
    """List the addresses that take new mail."""
    columns: Columns[RouteSummary] = {"name": "name", "producer": "producer", "closed": "closed"}
    columns["to"] = lambda route: " ".join(route.to)
    print_list(run_for_tenant(tenant, inbound_sources.list_routes), as_json, columns, "No routes.")
