"""Everything configured that notifications depend on, as of one revision."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.accounts.account import Account, enabled_chain, same_channel
from postroom_core.events.endpoints import ENDPOINTS
from postroom_core.notifications.accounts import CHANNEL_ACCOUNTS, PUSH_APPS
from postroom_core.notifications.classification import (
    ITEMS_VARIABLE,
    TEXT_FIELDS,
    is_outdated,
    item_classes,
    topic_classes,
    without_classified,
)
from postroom_core.notifications.content import NotificationContent
from postroom_core.notifications.topics import Topic, load_topics
from postroom_core.templates.classification import UNCLASSIFIED, Classes, TemplateClassification
from postroom_core.templates.language.variables import Classification
from postroom_core.templates.store.queries import load_classifications, load_tables


@dataclass(frozen=True, slots=True)
class Catalog:
    topics: Mapping[str, Topic]
    """Retired ones too, since what they have stored runs its course."""
    accounts: Mapping[tuple[str, str], Account]
    """The accounts that can take new notifications, by channel and name. A disabled one needs an enabled fallback."""
    templates: Mapping[str, TemplateClassification]
    classes: Mapping[str, Classes]
    """By topic."""

    def account_for(self, channel: str, name: str) -> Account | None:
        return self.accounts.get((channel, name))

    def fit_waiting(self, content: NotificationContent, topic: str, phi_allowed: bool) -> NotificationContent:
        """A stored message as it may leave now. One that was classified stays so."""
        if content.classified or not is_outdated(content, self.classes.get(topic, {})):
            return content
        return (
            replace(content, classified=True)
            if phi_allowed
            else without_classified(content, self.topics[topic], TEXT_FIELDS)
        )

    def has_classified_digest(self, topic: Topic, channel: str) -> bool:
        """Whether the channel has a digest template that classifies its items, and so was approved for them."""
        return bool(item_classes(self.templates.get(topic.digest_templates.get(channel, ""), UNCLASSIFIED)))

    def digest_classes(self, topic: str, items: Iterable[NotificationContent]) -> Classes:
        """What is classified in the digest that lists these items."""
        if any(item.classified or is_outdated(item, self.classes[topic]) for item in items):
            return dict.fromkeys(("body", ITEMS_VARIABLE), Classification.PHI)
        return {}


async def load_catalog(connection: AsyncConnection) -> Catalog:
    topics = await load_topics(connection, with_retired=True)
    stored: list[Account] = [*await CHANNEL_ACCOUNTS.load(connection), *await PUSH_APPS.load(connection)]
    stored += [endpoint for endpoint in await ENDPOINTS.load(connection) if endpoint.url]
    accounts = {
        (one.channel_name, one.name): one for one in stored if enabled_chain(same_channel(stored, one), one.name)
    }
    templates = await load_classifications(connection, await load_tables(connection))
    return Catalog(topics, accounts, templates, {name: topic_classes(one, templates) for name, one in topics.items()})
