"""Decides what follows from a bounce, whether the provider answered a send with it or reported it later."""

from datetime import datetime

from postroom_core.email.events import Bounce
from postroom_core.mime.bounces import BounceDiagnosis, classify_bounce, has_status_code
from postroom_core.suppressions.suppression import NewSuppression, Scope, SuppressionReason


def bounce_kind(reply: str, claimed: Bounce) -> Bounce:
    """`claimed` is the provider's own label. Its "hard" is believed only if the reply has no status code."""
    diagnosis = classify_bounce("", reply)
    if diagnosis is BounceDiagnosis.NO_DOMAIN:
        # Providers call this soft, because a domain may come back. The suppression expires for that reason.
        return Bounce.HARD
    if diagnosis is BounceDiagnosis.OTHER_CAUSE or claimed is Bounce.SOFT:
        return Bounce.SOFT
    if diagnosis is BounceDiagnosis.NO_MAILBOX:
        return Bounce.HARD
    return Bounce.UNDETERMINED if has_status_code(reply) else claimed


def bounce_suppression(address_key: str, source: str, evidence: str | None, bounced_at: datetime) -> NewSuppression:
    lifetime = classify_bounce("", evidence or "").lifetime
    expires_at = bounced_at + lifetime if lifetime else None
    return NewSuppression(address_key, Scope.ALL, SuppressionReason.HARD_BOUNCE, source, evidence or None, expires_at)
