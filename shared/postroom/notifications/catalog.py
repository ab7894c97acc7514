"""Everything configured that notifications depend on, as of one revision."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.events.endpoints import Endpoint, load_endpoints
from postroom.notifications.accounts import load_channel_accounts, load_push_apps
from postroom.notifications.channels import PUSH, WEBHOOK, Account
from postroom.notifications.topics import Topic, load_topics
from postroom.templates.definition import Status
from postroom.templates.rows import load_context, load_versions
from postroom.templates.variables import classified_names
from postroom_schema.tables.templates import template_version


@dataclass(frozen=True, slots=True)
class Catalog:
    topics: Mapping[str, Topic]
    """Retired ones too, since what they have stored runs its course."""
    accounts: Mapping[tuple[str, str], Account | Endpoint]
    """By channel and name."""
    classified_templates: frozenset[str]

    def has_classified_payload(self, topic: Topic) -> bool:
        """One payload feeds every channel, so what one template calls classified is so for all."""
        return not self.classified_templates.isdisjoint(topic.templates.values())


async def load_catalog(connection: AsyncConnection) -> Catalog:
    topics = await load_topics(connection, with_retired=True)
    accounts: dict[tuple[str, str], Account | Endpoint] = {**await load_channel_accounts(connection)}
    accounts |= {(PUSH, name): app for name, app in (await load_push_apps(connection)).items()}
    accounts |= {(WEBHOOK, name): one for name, one in (await load_endpoints(connection)).items() if one.url}
    named = {name for topic in topics.values() for name in topic.templates.values()}
    active = (template_version.c.status == Status.ACTIVE, template_version.c.template.in_(named))
    tables = (await load_context(connection)).tables
    versions = await load_versions(connection, *active)
    classified = frozenset(one.template for one in versions if classified_names(one.content.variables, tables))
    return Catalog(topics, accounts, classified)
