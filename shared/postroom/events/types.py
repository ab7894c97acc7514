"""The kinds of status event. A type is also the routing key on the events exchange."""

from enum import StrEnum


class EventType(StrEnum):
    EMAIL_SENT = "email.sent"
    EMAIL_DELIVERED = "email.delivered"
    EMAIL_DEFERRED = "email.deferred"
    EMAIL_BOUNCED = "email.bounced"
    EMAIL_REJECTED = "email.rejected"
    EMAIL_COMPLAINED = "email.complained"
    EMAIL_OPENED = "email.opened"
    EMAIL_CLICKED = "email.clicked"
    EMAIL_UNSUBSCRIBED = "email.unsubscribed"
    EMAIL_RESUBSCRIBED = "email.resubscribed"
    EMAIL_SUPPRESSED = "email.suppressed"
    EMAIL_REFUSED = "email.refused"
    EMAIL_DEAD_LETTER = "email.dead_letter"
    EMAIL_EXPIRED = "email.expired"
    EMAIL_CANCELLED = "email.cancelled"
    PROVIDER_UNHEALTHY = "provider.unhealthy"
    PROVIDER_RECOVERED = "provider.recovered"
