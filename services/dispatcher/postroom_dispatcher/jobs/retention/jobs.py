"""What retention deletes, and when. Parked commands have no duty here: only an operator ends their wait."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from postroom_core.attachments.store import AttachmentStore
from postroom_core.notifications.retention import notification_retention_jobs
from postroom_core.storage.batches import Batch, FinishedRows, older_than, oldest_rows
from postroom_core.storage.deletion import delete_bodies, delete_deliveries, delete_payloads
from postroom_core.storage.settings import RetentionSettings
from postroom_core.suppressions.standby import STANDBY_UNNEEDED, UNDO_WITHIN

# A year's figures can be compared with the year before.
_KEEP_EVENT_COUNTS = timedelta(days=400)
# Microsoft honours a token for 90 days. One that is in use is renewed daily.
_KEEP_REFRESH_TOKENS = timedelta(days=100)
# It may hold an opt-out or a complaint that is on record nowhere else, so it waits to be reprocessed or discarded.
_FAILED_POST = "state = 'DEAD_LETTER' AND sealed_payload IS NOT NULL"


def retention_jobs(settings: RetentionSettings, attachments: AttachmentStore) -> Iterator[tuple[str, Batch]]:
    """By the name that logs and metrics give them."""
    bodies = partial(delete_bodies, attachments)
    inbox_rows = partial(FinishedRows, "email_webhook_inbox", "id", held=_FAILED_POST)
    if keep := settings.keep_security_bodies_hours:
        yield "security_bodies", FinishedRows("email_content", "message_id", keep, bodies, "short_lived")
    if keep := settings.keep_bodies_days:
        yield "bodies", FinishedRows("email_content", "message_id", keep, bodies)
    if keep := settings.keep_messages_days:
        yield "messages", FinishedRows("email_message", "id", keep, delete_deliveries)
    if keep := settings.keep_idempotency_keys_days:
        yield "idempotency_keys", older_than("idempotency_key", "released_at", keep)
    if keep := settings.keep_inbox_payloads_days:
        with_payload = "sealed_payload IS NOT NULL"
        yield "inbox_payloads", inbox_rows(keep, delete_payloads, with_payload)
    if keep := settings.keep_inbox_days:
        yield "inbox_entries", inbox_rows(keep, delete_deliveries)
        yield "events_without_message", older_than("email_event", "created_at", keep, "message_id IS NULL")
        # One that was lifted has both times equal, and stays: it keeps an old report or file from bringing it back.
        yield "expired_suppressions", older_than("suppression", "expires_at", keep, "expires_at <> created_at")
    if keep := settings.keep_status_events_days:
        yield "status_events", FinishedRows("status_event", "id", keep, delete_deliveries)
    if keep := settings.keep_refusals_days:
        yield "refusals", oldest_rows("command_refusal", keep)
    if keep := settings.keep_audit_days:
        yield "audit_entries", oldest_rows("audit_entry", keep)
        yield "imports", oldest_rows("suppression_import", max(keep, UNDO_WITHIN))
    yield "import_standbys", older_than("suppression_standby", "stored_at", UNDO_WITHIN, STANDBY_UNNEEDED)
    yield from notification_retention_jobs()
    yield "event_counts", older_than("email_event_count", "hour", _KEEP_EVENT_COUNTS)
    yield "refresh_tokens", older_than("oauth_refresh_token", "renewed_at", _KEEP_REFRESH_TOKENS)
    yield "quota_slices", older_than("destination_usage", "counts_until", timedelta())
    yield "console_sessions", older_than("console_token", "expires_at", timedelta())
