"""`postroom messages`"""

import sys
from datetime import datetime
from typing import Annotated

import typer

from postroom.errors import PostroomError
from postroom.messages import Message, MessageStatus, MessageSummary
from postroom.results import ResultStatus
from postroom_cli.caller import local_caller
from postroom_cli.operator import operate, transact
from postroom_cli.options import AsJson, Before, Id, Key, Limit, Text
from postroom_cli.output import complain, print_fields, print_json, print_result, print_table, reason_text, say
from postroom_core.admin import bulk_cancel
from postroom_core.admin import messages as operations
from postroom_core.email.filters import MessageFilter
from postroom_core.email.lookup import find_messages, get_message, parse_id
from postroom_core.intake.refusals import find_refusals
from postroom_core.runtime.times import read_moment

app = typer.Typer(help="Find mail, see what happened to it, and act on it.", no_args_is_help=True)

Address = Annotated[str | None, typer.Option("--address", "--to", help="A recipient.")]
Time = Annotated[str | None, typer.Option(help="An ISO 8601 date or time; UTC unless it has an offset.")]


def _moment(option: str, typed: str | None) -> datetime | None:
    try:
        return None if typed is None else read_moment(typed)
    except ValueError as error:
        raise PostroomError(f"{option} {error}") from None


def _recipients(message: MessageSummary) -> str:
    addresses = [recipient.address for recipient in message.recipients]
    return " ".join(addresses[:1]) + (f" +{len(addresses) - 1}" if len(addresses) > 1 else "")


@app.command("list")
def list_messages(
    address: Address = None,
    key: Key = None,
    key_prefix: Text = None,
    message_id: Annotated[str | None, typer.Option(help="The Message-ID header.")] = None,
    linked_table: Text = None,
    linked_id: Text = None,
    status: Annotated[MessageStatus | None, typer.Option(case_sensitive=False)] = None,
    template: Text = None,
    producer: Text = None,
    since: Time = None,
    until: Time = None,
    before: Before = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List messages, newest first."""
    wanted = MessageFilter(
        address=address,
        key=key,
        key_prefix=key_prefix,
        rfc_message_id=message_id,
        linked_table=linked_table,
        linked_id=linked_id,
        status=status,
        template=template,
        producer=producer,
        since=_moment("--since", since),
        until=_moment("--until", until),
    )
    found = transact(lambda connection: find_messages(connection, wanted, before=before, limit=limit))
    if as_json:
        print_json(found)
        return
    print_table(
        ["id", "created", "status", "to", "template", "key"],
        [(one.id, one.created_at, one.status, _recipients(one), one.template, one.idempotency_key) for one in found],
        "No messages. Refused commands are under `postroom messages refusals`.",
    )


def _print_message(message: Message) -> None:
    fields = {name: value for name, value in message if not isinstance(value, list)}
    print_fields(fields | {"linked_record": message.linked_record and " ".join(message.linked_record.values())})
    print()
    people = [(one.kind, one.address, one.status, one.reason) for one in message.recipients]
    print_table(["", "recipient", "status", "reason"], people)
    print()
    attempts = [(a.number, a.started_at, a.provider, a.outcome, a.code, a.error) for a in message.attempts]
    print_table(["attempt", "started", "provider", "outcome", "code", "error"], attempts, "No attempts.")
    if message.events:
        print()
        events = [(event.occurred_at, event.type, event.recipient, event.detail) for event in message.events]
        print_table(["time", "event", "recipient", "detail"], events)


@app.command()
def show(id: Id, as_json: AsJson = False) -> None:
    """Show a message with its recipients, attempts and events."""
    (print_json if as_json else _print_message)(transact(lambda connection: get_message(connection, parse_id(id))))


@app.command()
def refusals(
    address: Address = None,
    key: Key = None,
    producer: Text = None,
    before: Before = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List refused commands and why, newest first."""
    found = transact(
        lambda connection: find_refusals(
            connection, address=address, key=key, producer=producer, before=before, limit=limit
        )
    )
    if as_json:
        print_json(found)
        return
    rows = [(r.id, r.created_at, r.producer, r.idempotency_key, "; ".join(map(reason_text, r.reasons))) for r in found]
    print_table(["id", "refused", "producer", "key", "reasons"], rows, "No refusals.")


@app.command()
def resend(id: Id, as_json: AsJson = False) -> None:
    """Send a finished message again, as a new one with a new Message-ID. Suppressions are checked again."""
    result = operate(lambda runtime: operations.resend(runtime, local_caller(), parse_id(id)))
    print_result(result, as_json)
    raise typer.Exit(result.status is ResultStatus.SUPPRESSED)


@app.command()
def cancel(
    id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    producer: Text = None,
    template: Text = None,
    key_prefix: Annotated[str | None, typer.Option(help="How the idempotency key starts.")] = None,
    status: Annotated[MessageStatus | None, typer.Option(case_sensitive=False, metavar="QUEUED|RETRY_WAIT")] = None,
    since: Time = None,
    until: Time = None,
    notifications: Annotated[
        bool, typer.Option("--notifications", help="Also the producer's notifications, on every channel.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not count and ask first.")] = False,
) -> None:
    """Cancel a waiting message by its id, or all the waiting mail of a producer, a template or a key prefix."""
    wanted = MessageFilter(
        producer=producer,
        template=template,
        key_prefix=key_prefix,
        status=status,
        since=_moment("--since", since),
        until=_moment("--until", until),
    )
    filtered = notifications or wanted != MessageFilter()
    if (id is not None) == filtered:
        raise PostroomError("give either a message's id, or any of --producer, --template and --key-prefix")
    if id is not None:
        operate(lambda runtime: operations.cancel(runtime, local_caller(), parse_id(id)))
        say(f"Cancelled message {id}.")
        return
    up_to_id = None if yes else _confirm_cancelling(wanted, notifications)
    done = operate(
        lambda runtime: bulk_cancel.cancel_matching(
            runtime, local_caller(), wanted, notifications=notifications, up_to_id=up_to_id
        )
    )
    say(f"Cancelled {_counted(done.cancelled, 'message')}.")
    if notifications:
        say(f"Cancelled {_notifications(done.cancelled_notifications, done.cancelled_other_deliveries)}.")
    left = done.waiting
    if left.messages:
        complain(f"warning: still waiting, because it came meanwhile: {_counted(left.messages, 'message')}")
    if left.notifications or left.other_deliveries:
        advice = "" if notifications else "; to cancel them, give only --producer and --notifications"
        complain(f"warning: still waiting: {_notifications(left.notifications, left.other_deliveries)}{advice}")


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"


def _notifications(fan_outs: int | None, others: int | None) -> str:
    deliveries = f"{others} {'delivery' if others == 1 else 'deliveries'}"
    return f"{_counted(fan_outs or 0, 'notification')} and {deliveries} on other channels"


def _confirm_cancelling(wanted: MessageFilter, notifications: bool) -> int:
    """Says how much matches, and asks. Returns the newest id that the count covers."""
    waiting = operate(
        lambda runtime: bulk_cancel.count_waiting(runtime, local_caller(), wanted, notifications=notifications)
    )
    terms = ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in bulk_cancel.filter_terms(wanted).items())
    say(f"Waiting ({terms}): {_counted(waiting.messages, 'message')}, {waiting.security} of them SECURITY mail.")
    if others := waiting.notifications or waiting.other_deliveries:
        fate = "Also to be cancelled" if notifications else "Not cancelled"
        say(f"{fate}: {_notifications(waiting.notifications, waiting.other_deliveries)}.")
    if not sys.stdin.isatty():
        raise PostroomError("nothing was cancelled; there is no terminal to ask at, so give --yes")
    if not (waiting.messages or (notifications and others)):
        raise PostroomError("there is nothing to cancel")
    typer.confirm("Cancel them? This cannot be undone.", abort=True, err=True)
    return int(waiting.up_to_id)


@app.command()
def send_now(id: Id) -> None:
    """Move a message to the front of the line, and end its wait for its send_after or its next retry."""
    operate(lambda runtime: operations.send_now(runtime, local_caller(), parse_id(id)))
    say(f"Message {id} is due now, and first in line.")


@app.command()
def replay(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every dead letter that the other options match.")] = False,
    template: Text = None,
    since: Time = None,
    until: Time = None,
) -> None:
    """Give dead letters new attempts, under the same Message-ID and only for recipients that are still owed."""
    if bool(ids) == every:
        raise PostroomError("name the dead letters by id, or give --all")
    if ids and (template or since or until):
        raise PostroomError("--template, --since and --until go with --all")
    if not ids:
        wanted = MessageFilter(template=template, since=_moment("--since", since), until=_moment("--until", until))
        count = operate(lambda runtime: operations.replay_matching(runtime, local_caller(), wanted))
        say(f"Replayed {count} dead letters.")
        return
    named = sorted({parse_id(id) for id in ids})
    replayed = operate(lambda runtime: operations.replay_dead_letters(runtime, local_caller(), named))
    say(f"Replayed {len(replayed)} of {len(named)}.")
    if rest := [str(id) for id in named if id not in replayed]:
        raise PostroomError(f"not a dead letter, resent already, or its content has been deleted: {', '.join(rest)}")
