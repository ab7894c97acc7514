"""Describes how notifications and digests treat each channel. A new built-in channel needs one entry in `_RULES`."""

from collections.abc import Callable
from typing import NamedTuple

from postroom_core.accounts.account import EMAIL, PUSH, WEBHOOK
from postroom_core.notifications.channel_decisions import DecisionCode
from postroom_core.notifications.channels import DATABASE, IN_APP, PLUGIN_CHANNELS
from postroom_dispatcher.jobs.notifications.pending import PendingNotification, UndeliverableError
from postroom_dispatcher.jobs.notifications.users import LockedUser


class DeliveryTarget(NamedTuple):
    """Where one delivery goes: an account, and for a push also a device."""

    account: str
    phi_allowed: bool
    device_id: int | None = None


class ChannelRules(NamedTuple):
    targets: Callable[[PendingNotification, LockedUser, str], list[DeliveryTarget]]
    """Raises `UndeliverableError` if the channel cannot reach the user."""
    interrupts: bool = True
    """Whether it demands the user's attention. Only then do quiet hours and digests apply."""
    reaches_person: bool = True
    """False if it delivers to a system. The unsubscribe page then does not count the topic as received."""
    detailed_digest: bool = False
    """Whether a digest has room for each item's link and excerpt, and not only its title."""


def _mailbox(pending: PendingNotification, user: LockedUser, channel: str) -> list[DeliveryTarget]:
    if not user.email:
        raise UndeliverableError(DecisionCode.NO_ADDRESS, "The user has no email address.")
    return []  # `MessageCreator` chooses the provider.


def _devices(pending: PendingNotification, user: LockedUser, channel: str) -> list[DeliveryTarget]:
    apps = [(pending.config.accounts.get((channel, app)), device_id) for device_id, app in user.devices]
    if live := [DeliveryTarget(app.name, app.phi_allowed, device_id) for app, device_id in apps if app]:
        return live
    raise UndeliverableError(DecisionCode.NO_ADDRESS, "The user has no live device in an enabled push app.")


def _topic_account(pending: PendingNotification, user: LockedUser, channel: str) -> list[DeliveryTarget]:
    name = pending.topic.accounts.get(channel, "")
    if (account := pending.config.accounts.get((channel, name))) is None:
        raise UndeliverableError(DecisionCode.NO_ADDRESS, f"The topic's account, {name}, is disabled or gone.")
    if (
        channel not in user.addresses
        and channel in PLUGIN_CHANNELS.names
        and PLUGIN_CHANNELS.load(channel).needs_address
    ):
        raise UndeliverableError(DecisionCode.NO_ADDRESS, f"The user has no {channel} address.")
    return [DeliveryTarget(name, account.phi_allowed)]


_RULES = {
    IN_APP: ChannelRules(lambda *_: [DeliveryTarget(DATABASE, phi_allowed=True)], interrupts=False),
    EMAIL: ChannelRules(_mailbox, detailed_digest=True),
    PUSH: ChannelRules(_devices),
    WEBHOOK: ChannelRules(_topic_account, interrupts=False, reaches_person=False),
}
_PLUGIN_RULES = ChannelRules(_topic_account)


def rules_for(channel: str) -> ChannelRules:
    return _RULES.get(channel, _PLUGIN_RULES)
