"""`postroom notifications`"""

import json
from collections.abc import Mapping
from typing import Annotated

import typer

from postroom.email.lookup import parse_id
from postroom.errors import PostroomError
from postroom.intake.command import DEFAULT_PRODUCER
from postroom.intake.intake import Intake, receive
from postroom.notifications import explaining, lookup
from postroom.notifications.dead_letters import find_dead_letters
from postroom.notifications.intake import NotificationKind
from postroom.notifications.resolvers import USER
from postroom.operations import notifications as operations
from postroom.results import Result, ResultStatus
from postroom.service.runtime import Runtime
from postroom_cli.caller import local_caller
from postroom_cli.operator import operate, transact
from postroom_cli.output import AsJson, print_fields, print_json, print_result, print_table, say

app = typer.Typer(help="Send notifications, and see who got them and why not.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(metavar="ID")]
Text = Annotated[str | None, typer.Option()]
Before = Annotated[int | None, typer.Option(min=1, max=2**63 - 1, help="The last id of the previous page.")]
Limit = Annotated[int, typer.Option(min=1, max=10_000)]


@app.command()
def send(
    topic: str,
    user: Annotated[list[str] | None, typer.Option(help="A user id. May be repeated.")] = None,
    to: Annotated[list[str] | None, typer.Option(help="Such as role:admin or subscribers. May be repeated.")] = None,
    title: Text = None,
    body: Annotated[str | None, typer.Option(help="Markdown.")] = None,
    url: Text = None,
    payload: Annotated[str, typer.Option(help="A JSON object.")] = "{}",
    severity: Text = None,
    dedup_key: Text = None,
    send_after: Annotated[str | None, typer.Option(help="ISO 8601 with an offset.")] = None,
    key: Annotated[str | None, typer.Option("--key", "--idempotency-key", help="The idempotency key.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check it; store nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Store one notification for its fan-out. Exits 1 if it is refused."""
    try:
        json.loads(payload)
    except (ValueError, RecursionError):
        raise PostroomError("""--payload must be JSON, such as '{"number": "A17"}'""") from None
    fields = {"topic": topic, "title": title, "body": body, "url": url, "severity": severity, "dedup_key": dedup_key}
    fields |= {"send_after": send_after, "idempotency_key": key, "source": "postroom notifications send"}
    rest = json.dumps({"recipients": [*(f"{USER}:{one}" for one in user or ()), *(to or ())], **fields})
    # The payload goes in as it was typed, so that 19.90 keeps its last digit.
    command = f'{{"payload": {payload}, {rest[1:]}'.encode(errors="surrogateescape")

    async def submit(runtime: Runtime) -> Result:
        intake = Intake(runtime, NotificationKind(runtime))
        return (await (intake.check if dry_run else intake.take_in)(receive(command, DEFAULT_PRODUCER).commands))[0]

    result = operate(submit)
    print_result(result, as_json)
    raise typer.Exit(result.status is ResultStatus.REFUSED)


@app.command("list")
def list_notifications(
    topic: Text = None,
    user: Text = None,
    producer: Text = None,
    key: Annotated[str | None, typer.Option("--key", "--idempotency-key")] = None,
    before: Before = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List notifications, newest first."""
    wanted = lookup.NotificationFilter(topic=topic, user_id=user, producer=producer, idempotency_key=key)
    found = transact(lambda connection: lookup.find_notifications(connection, wanted, before=before, limit=limit))
    if as_json:
        print_json(found)
        return
    rows = [(one.id, one.created_at, one.status, one.topic, one.producer, one.reached) for one in found]
    print_table(["id", "created", "status", "topic", "producer", "users"], rows, "No notifications.")


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


@app.command()
def show(id: Id, as_json: AsJson = False) -> None:
    """Show how far a notification has come on each channel."""
    detail = transact(lambda connection: lookup.get_notification(connection, parse_id(id)))
    if as_json:
        print_json(detail)
        return
    linked = detail.linked_record and "{table} {id}".format(**detail.linked_record)
    plain = {"groups": ", ".join(detail.groups) or None, "linked_record": linked, "decisions": None, "deliveries": None}
    print_fields(dict(detail) | plain)
    say("")
    rows = [(name, _counts(own), _counts(detail.deliveries.get(name, {}))) for name, own in detail.decisions.items()]
    print_table(["channel", "decisions", "deliveries"], rows, "No user has been decided on.")


@app.command()
def why(id: Id, user_id: str, as_json: AsJson = False) -> None:
    """Say why a user did or did not get a notification, channel by channel."""
    found = transact(lambda connection: explaining.explain(connection, parse_id(id), user_id))
    if as_json:
        print_json(found)
        return
    rows = [
        (one.channel, one.decision, " ".join(d.id for d in one.deliveries), one.explanation) for one in found.channels
    ]
    print_table(["channel", "decision", "deliveries", "explanation"], rows)


@app.command()
def cancel(id: Id) -> None:
    """Cancel a notification whose fan-out still waits."""
    operate(lambda runtime: operations.cancel_notification(runtime, local_caller(), parse_id(id)))
    say(f"Cancelled notification {id}.")


@app.command()
def dead_letters(channel: Text = None, before: Before = None, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List the deliveries that were given up on, newest first. Without --channel, on every channel but email."""
    found = transact(lambda connection: find_dead_letters(connection, channel=channel, before=before, limit=limit))
    if as_json:
        print_json(found)
        return
    rows = [(d.id, d.finished_at, d.channel, d.destination, d.notification_id, d.user_id, d.code) for d in found]
    print_table(["id", "finished", "channel", "destination", "notification", "user", "code"], rows, "No dead letters.")


@app.command()
def replay(ids: Annotated[list[str], typer.Argument(metavar="DELIVERY_ID...")]) -> None:
    """Give dead letters a full set of new attempts. Exits 1 if an id is no dead letter."""
    wanted = [parse_id(id) for id in ids]
    replayed = operate(lambda runtime: operations.replay_deliveries(runtime, local_caller(), wanted))
    say(f"Dead letters replayed: {len(replayed)}.")
    if others := sorted(set(wanted) - set(replayed)):
        raise PostroomError(f"not dead letters: {', '.join(map(str, others))}")
