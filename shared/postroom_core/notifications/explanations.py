"""Why a user did or did not get a notification, channel by channel."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Row, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom_core.delivery.outcome import Verdict
from postroom_core.delivery.states import State
from postroom_core.delivery.waiting import OVER_QUOTA
from postroom_core.notifications.channels import EMAIL
from postroom_core.notifications.decisions import Decision, DecisionCode
from postroom_core.notifications.lookup import NotificationStatus, get_summary
from postroom_core.notifications.withheld import EXPLANATIONS, TOPIC_TURNED_OFF
from postroom_schema.tables.notifications import digest, notification_recipient


class DeliveryView(BaseModel, frozen=True):
    id: str = Field(description="On the email channel, the id of a message.")
    channel: str
    destination: str
    state: State
    attempts: int
    next_attempt_at: datetime | None
    over_quota: bool = Field(description="It waits for its producer's quota, even past `next_attempt_at`.")
    finished_at: datetime | None
    outcome: Verdict | None = Field(description="Of the latest attempt that has ended, like `code` and `error`.")
    code: str | None
    error: str | None
    withheld: str | None = Field(description=f"Why it was not sent when it was due: {', '.join(EXPLANATIONS)}.")


class ChannelDecision(BaseModel, frozen=True):
    channel: str
    decision: DecisionCode
    explanation: str
    digest_id: str | None
    deliveries: list[DeliveryView] = Field(description="One for each device on `push`. For a digest, the digest's.")


class RecipientDecisions(BaseModel, frozen=True):
    user_id: str
    channels: list[ChannelDecision]


DELIVERY_VIEWS = f"""
    SELECT CAST(delivery.id AS text) AS id, channel, destination, state, attempt AS attempts, finished_at,
           CASE WHEN state = 'WAITING' THEN coalesce(held_due_at, due_at) END AS next_attempt_at,
           {OVER_QUOTA} AS over_quota, latest.*,
           CASE WHEN state = 'SUPPRESSED' THEN coalesce(
               (SELECT withheld FROM notification_message WHERE id = delivery.id),
               (SELECT reason FROM email_recipient
                WHERE message_id = delivery.id AND reason IN ({", ".join(map(repr, EXPLANATIONS))}) LIMIT 1)
           ) END AS withheld
    FROM delivery LEFT JOIN LATERAL (
        SELECT outcome, code, error FROM delivery_attempt
        WHERE delivery_id = delivery.id AND outcome IS NOT NULL ORDER BY number DESC LIMIT 1
    ) AS latest ON true
"""
_BY_ID = text(f"{DELIVERY_VIEWS} WHERE delivery.id = ANY (:ids)")
_BOUNCED = text("SELECT CAST(id AS text) FROM email_message WHERE id = ANY (:ids) AND feedback = 'BOUNCED'")

_BY_STATE = {
    State.SENT: "Sent.",
    State.SENDING: "Being sent.",
    State.WAITING: "Waiting to be sent.",
    State.CANCELLED: "Cancelled by an operator.",
}


def _outcome(decision: Decision, views: Sequence[DeliveryView], bounced: set[str]) -> tuple[DecisionCode, str]:
    """What became of the deliveries overrides the decision to send them, unless one of them got through."""
    if not views or decision.ruling not in (DecisionCode.SEND, DecisionCode.QUIET_HOURS):
        return decision.ruling, decision.detail or "Its deliveries have been deleted."
    view = min(views, key=lambda view: (view.state is not State.SENT, view.finished_at is not None))
    said = " ".join(filter(None, (view.code, view.error)))
    if view.id in bounced:
        if view.state is not State.SENT:
            return DecisionCode.PROVIDER_ERROR, f"The provider refused the address, so the mail bounced. {said}".strip()
        return DecisionCode.PROVIDER_ERROR, "The provider accepted the mail, and it bounced."
    if view.state is State.EXPIRED:
        return DecisionCode.EXPIRED, f"It expired before {view.destination} took it. {said}".strip()
    if view.withheld:
        return DecisionCode.PREFERENCE if view.withheld == TOPIC_TURNED_OFF else DecisionCode.WITHHELD, EXPLANATIONS[
            view.withheld
        ]
    if view.state is State.SUPPRESSED:
        if view.channel == EMAIL and not view.attempts:
            return DecisionCode.SUPPRESSED, "The address was suppressed by the time that the mail was due."
        return DecisionCode.NO_ADDRESS, f"The address or device is no longer valid. {said}".strip()
    if view.state is not State.SENT and view.outcome not in (None, Verdict.ACCEPTED):
        following = "It is a dead letter." if view.state is State.DEAD_LETTER else "It will be tried again."
        if view.state is not State.CANCELLED:
            return DecisionCode.PROVIDER_ERROR, f"The attempt through {view.destination} failed: {said}. {following}"
    standing = "It waits for its producer's quota." if view.over_quota else _BY_STATE.get(view.state, "")
    return decision.ruling, f"{decision.detail} {standing}".strip()


async def _explain(connection: AsyncConnection, rows: Sequence[Row[Any]]) -> list[RecipientDecisions]:
    decided = [{channel: Decision.read(stored) for channel, stored in row.decisions.items()} for row in rows]
    everything = [decision for decisions in decided for decision in decisions.values()]
    digest_ids = [decision.ids[0] for decision in everything if decision.ruling is DecisionCode.DIGEST]
    digests = await connection.execute(select(digest.c.id, digest.c.decision).where(digest.c.id.in_(digest_ids)))
    closed = {id: Decision.read(stored) for id, stored in digests if stored}
    ids = {"ids": [id for decision in (*everything, *closed.values()) for id in decision.ids]}
    views = {int(row["id"]): DeliveryView(**row) for row in (await connection.execute(_BY_ID, ids)).mappings()}
    bounced = set((await connection.scalars(_BOUNCED, ids)).all())
    return [
        RecipientDecisions(
            user_id=row.user_id,
            channels=[_channel(name, decisions[name], closed, views, bounced) for name in sorted(decisions)],
        )
        for row, decisions in zip(rows, decided, strict=True)
    ]


def _channel(
    channel: str,
    decision: Decision,
    closed: Mapping[int, Decision],
    views: Mapping[int, DeliveryView],
    bounced: set[str],
) -> ChannelDecision:
    digest_id = decision.ids[0] if decision.ruling is DecisionCode.DIGEST else None
    latest = closed.get(digest_id, decision) if digest_id else decision
    own = [views[id] for id in latest.ids if id in views]
    ruling, explanation = _outcome(latest, own, bounced)
    if latest is not decision:
        ruling = DecisionCode.DIGEST if ruling in (DecisionCode.SEND, DecisionCode.QUIET_HOURS) else ruling
        explanation = f"{decision.detail} {explanation}"
    return ChannelDecision(
        channel=channel,
        decision=ruling,
        explanation=explanation,
        digest_id=str(digest_id) if digest_id else None,
        deliveries=own,
    )


async def explain_recipients(
    connection: AsyncConnection, notification_id: int, *, after: str | None = None, limit: int = 50
) -> list[RecipientDecisions]:
    """By user id. `after` is the last of the previous page."""
    await get_summary(connection, notification_id)
    user_id = notification_recipient.c.user_id
    query = select(notification_recipient).filter_by(notification_id=notification_id).where(user_id > (after or ""))
    return await _explain(connection, (await connection.execute(query.order_by(user_id).limit(limit))).all())


async def explain(connection: AsyncConnection, notification_id: int, user_id: str) -> RecipientDecisions:
    summary = await get_summary(connection, notification_id)
    query = select(notification_recipient).filter_by(notification_id=notification_id, user_id=user_id)
    if rows := (await connection.execute(query)).all():
        return (await _explain(connection, rows))[0]
    if summary.status is not NotificationStatus.DONE:
        raise NotFoundError(f"notification {notification_id} is {summary.status} and has not reached this user")
    groups = f", nor among {', '.join(summary.groups)} at the time" if summary.groups else ""
    raise NotFoundError(f"this user was not named in notification {notification_id}{groups}")
