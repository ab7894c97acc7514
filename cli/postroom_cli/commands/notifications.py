from collections.abc import Mapping
from typing import Annotated

import typer

from postroom.commands import DEFAULT_TENANT
from postroom.errors import PostroomError
from postroom.results import ResultStatus
from postroom_cli.commands.send import command_body, submit
from postroom_cli.operator import run_for_tenant, run_operation
from postroom_cli.options import AsJson, Before, DryRun, Id, Key, Limit, SendAfter, TenantOption, Text
from postroom_cli.output import print_fields, print_json, print_list, print_result, print_table, say
from postroom_core.admin import notifications
from postroom_core.email.search import parse_id
from postroom_core.notifications.history import NotificationFilter
from postroom_core.notifications.intake import NotificationHandler
from postroom_core.notifications.resolvers import USER

app = typer.Typer(help="Send notifications, and see who got them and why not.")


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
    send_after: SendAfter = None,
    key: Key = None,
    tenant: Annotated[str | None, typer.Option(help="The tenant whose users get it.")] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Send one notification. Exits 1 if it is refused."""
    fields = {"topic": topic, "title": title, "body": body, "url": url, "severity": severity, "dedup_key": dedup_key}
    fields |= {
        "send_after": send_after,
        "idempotency_key": key,
        "tenant": tenant,
        "source": "postroom notifications send",
    }
    recipients = [*(f"{USER}:{one}" for one in user or ()), *(to or ())]
    command = command_body({"recipients": recipients, **fields}, "payload", payload)
    result = submit(NotificationHandler, command, dry_run=dry_run)
    print_result(result, as_json)
    raise typer.Exit(result.status is ResultStatus.REFUSED)


@app.command("list")
def list_notifications(
    topic: Text = None,
    user: Text = None,
    producer: Text = None,
    key: Key = None,
    tenant: TenantOption = None,
    before: Before = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List notifications, newest first."""
    wanted = NotificationFilter(topic=topic, user_id=user, producer=producer, idempotency_key=key)
    found = run_for_tenant(tenant, notifications.find, wanted, before=before, limit=limit)
    columns = {"id": "id", "created": "created_at", "status": "status", "topic": "topic", "producer": "producer"}
    print_list(found, as_json, columns | {"users": "reached"}, "No notifications.")


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


@app.command()
def show(id: Id, as_json: AsJson = False) -> None:
    """Show how far a notification has come on each channel."""
    detail = run_operation(notifications.get, id)
    if as_json:
        print_json(detail)
        return
    linked = detail.linked_record and "{table} {id}".format(**detail.linked_record)
    plain = {"groups": ", ".join(detail.groups) or None, "linked_record": linked, "decisions": None, "deliveries": None}
    print_fields(dict(detail) | plain | {"tenant": None if detail.tenant == DEFAULT_TENANT else detail.tenant})
    say("")
    rows = [(name, _counts(own), _counts(detail.deliveries.get(name, {}))) for name, own in detail.decisions.items()]
    print_table(["channel", "decisions", "deliveries"], rows, "No user has been decided on.")


@app.command()
def why(id: Id, user_id: str, as_json: AsJson = False) -> None:
    """Say why a user did or did not get a notification, channel by channel."""
    found = run_operation(notifications.get_decisions, id, user_id)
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
    run_operation(notifications.cancel, id)
    say(f"Cancelled notification {id}.")


@app.command()
def dead_letters(
    channel: Text = None, tenant: TenantOption = None, before: Before = None, limit: Limit = 50, as_json: AsJson = False
) -> None:
    """List dead letters, newest first. Without --channel, it lists every channel but email."""
    found = run_for_tenant(tenant, notifications.find_dead_deliveries, channel=channel, before=before, limit=limit)
    columns = {"id": "id", "finished": "finished_at", "channel": "channel", "destination": "destination"}
    columns |= {"notification": "notification_id", "user": "user_id", "code": "code"}
    print_list(found, as_json, columns, "No dead letters.")


@app.command()
def replay(ids: Annotated[list[int], typer.Argument(metavar="DELIVERY_ID...", parser=parse_id)]) -> None:
    """Give dead letters a full set of new attempts. Exits 1 if an id is not a dead letter."""
    replayed = run_operation(notifications.replay_dead_deliveries, ids)
    say(f"Dead letters replayed: {len(replayed)}.")
    if others := sorted(set(ids) - set(replayed)):
        raise PostroomError(f"not dead letters: {', '.join(map(str, others))}")
