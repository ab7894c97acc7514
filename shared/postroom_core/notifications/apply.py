"""The configuration file's sections for notifications."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import delete, func
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category
from postroom_core.config.changes import difference
from postroom_core.config.sections import (
    Change,
    ConfigModel,
    ConfigurationError,
    Disable,
    Section,
    listed_twice,
    settings_json,
)
from postroom_core.email.provider_store import load_providers
from postroom_core.events.endpoints import load_endpoints
from postroom_core.notifications.accounts import PushApp, load_channel_accounts, load_push_apps
from postroom_core.notifications.catalog import load_catalog
from postroom_core.notifications.channels import BUILT_IN, EMAIL, IN_APP, PUSH, WEBHOOK, ChannelAccount, plugin_channels
from postroom_core.notifications.classification import topic_classes
from postroom_core.notifications.topics import Topic, load_topics
from postroom_core.runtime.credentials import Credentials
from postroom_core.templates.built_in import SECURE_MESSAGE
from postroom_core.templates.classification import (
    Classes,
    load_classifications,
    loosening_note,
    loosening_refused,
    not_covered,
    shows_classified,
)
from postroom_core.templates.definition import VersionStatus
from postroom_core.templates.rows import load_context, load_tables, load_templates, load_versions
from postroom_schema.tables.notifications_configuration import channel_account, notification_topic
from postroom_schema.tables.templates import template_version


class NotificationSections(ConfigModel):
    topics: list[Topic] | None = None
    push_apps: list[PushApp] | None = None
    channel_accounts: list[ChannelAccount] | None = None


@dataclass(frozen=True, slots=True)
class _Known:
    """What topics may name."""

    accounts: Mapping[str, Sequence[str]]
    templates: Mapping[str, Category]
    brands: Sequence[str]


async def apply_notifications(
    connection: AsyncConnection, sections: NotificationSections, credentials: Credentials, *, loosen: bool = False
) -> list[Change]:
    """Call it after providers, templates and endpoints: it checks what topics name, unchanged topics too.

    Only with `loosen` may a topic take templates that classify less than its present ones.
    """
    if problems := list(_section_problems(sections, credentials)):
        raise ConfigurationError(problems)
    changes = []
    if sections.push_apps is not None:
        apps = {(PUSH, name): app for name, app in (await load_push_apps(connection)).items()}
        changes += await _apply_accounts(connection, apps, {(PUSH, app.name): app for app in sections.push_apps})
    if sections.channel_accounts is not None:
        wanted = {(account.channel, account.name): account for account in sections.channel_accounts}
        changes += await _apply_accounts(connection, await load_channel_accounts(connection), wanted)
    if sections.topics is not None:
        loosened = await _loosened(connection, sections.topics)
        if loosened and not loosen:
            raise ConfigurationError(loosening_refused(f"topic {name}", classes) for name, classes in loosened.items())
        changes += await _apply_topics(connection, sections.topics, loosened)
    if topics := await load_topics(connection):
        known = await _known(connection)
        if problems := [f"topic {name}: {one}" for name, topic in topics.items() for one in _unknown(topic, known)]:
            raise ConfigurationError(problems)
        changes += await _barred_channels(connection, topics)
    return changes


async def _barred_channels(connection: AsyncConnection, topics: Mapping[str, Topic]) -> list[Change]:
    """Warns of default channels whose template shows classified values that none of their accounts may carry."""
    catalog = await load_catalog(connection)
    classified = [topic for topic in topics.values() if catalog.classes[topic.name]]
    named = template_version.c.template.in_({name for topic in classified for name in topic.templates.values()})
    versions = await load_versions(connection, named, template_version.c.status == VersionStatus.ACTIVE)
    providers = {(EMAIL, name): one for name, one in (await load_providers(connection)).by_name.items()}
    allowed = [key for key, one in (*catalog.accounts.items(), *providers.items()) if one.enabled and one.phi_allowed]
    warnings = []
    for topic in classified:
        for channel in topic.default_channels:
            template, account = topic.templates.get(channel), topic.accounts.get(channel)
            if channel == IN_APP or any(own == channel and account in (None, name) for own, name in allowed):
                continue
            declared = (one.content.variables for one in versions if one.template == template)
            if any(shows_classified(variables, catalog.classes[topic.name]) for variables in declared):
                detail = (
                    f"nothing goes by {channel}: {template} shows classified values, and needs a phi_allowed account"
                )
                warnings.append(Change("warn", "topic", topic.name, detail))
            elif catalog.has_classified_digest(topic, channel):
                template = topic.digest_templates[channel]
                detail = f"no digest goes by {channel}: {template} is classified, and needs a phi_allowed account"
                warnings.append(Change("warn", "topic", topic.name, detail))
    return warnings


def _section_problems(sections: NotificationSections, credentials: Credentials) -> Iterator[str]:
    accounts: list[tuple[str, PushApp | ChannelAccount]] = [
        *((f"push app {app.name}", app) for app in sections.push_apps or ()),
        *((f"{one.channel} account {one.name}", one) for one in sections.channel_accounts or ()),
    ]
    names = [*(f"topic {topic.name}" for topic in sections.topics or ()), *(name for name, _ in accounts)]
    yield from listed_twice(names)
    for name, account in accounts:
        if isinstance(account, ChannelAccount) and account.channel not in plugin_channels():
            yield f"{name}: no installed package adds that channel; found {', '.join(plugin_channels()) or 'none'}"
        yield from credentials.naming_problems(name, [account.secret_env])


async def _known(connection: AsyncConnection) -> _Known:
    accounts = {
        EMAIL: list((await load_providers(connection)).by_name),
        WEBHOOK: [name for name, endpoint in (await load_endpoints(connection)).items() if endpoint.url],
    }
    for channel, name in await load_channel_accounts(connection):
        accounts.setdefault(channel, []).append(name)
    templates = [SECURE_MESSAGE, *(await load_templates(connection)).values()]
    categories = {template.name: template.category for template in templates}
    return _Known(accounts, categories, list((await load_context(connection)).brands))


def _unknown(topic: Topic, known: _Known) -> Iterator[str]:
    installed = [*BUILT_IN, *plugin_channels()]
    for channel in dict.fromkeys((*topic.channels, *topic.templates, *topic.digest_templates)):
        account, choices = topic.accounts.get(channel), known.accounts.get(channel, ())
        if channel not in installed:
            yield f"{channel} is not a channel; there are {', '.join(installed)}"
        elif channel in (IN_APP, PUSH) and account:
            yield f"{channel} takes no entry in `accounts`"
        elif account not in choices and (account or channel not in (IN_APP, PUSH, EMAIL)):
            section = {EMAIL: "providers", WEBHOOK: "endpoints with a url"}.get(channel, "channel_accounts")
            listed = ", ".join(choices) or "there are none"
            yield f"`accounts: {{{channel}: NAME}}` must name one of the {section} ({listed})"
    for channel, name in (*topic.templates.items(), *topic.digest_templates.items()):
        if name not in known.templates:
            yield f"there is no template {name}"
        elif channel == EMAIL and known.templates[name] not in (Category.TRANSACTIONAL, topic.mail_category):
            yield f"its mail is {topic.mail_category}, but template {name} is {known.templates[name]}"
    if topic.brand and topic.brand not in known.brands:
        yield f"there is no brand {topic.brand}"


def _account_kind(channel: str) -> str:
    return "push app" if channel == PUSH else f"{channel} account"


async def _apply_accounts(
    connection: AsyncConnection,
    stored: Mapping[tuple[str, str], ConfigModel],
    wanted: Mapping[tuple[str, str], ConfigModel],
) -> list[Change]:
    changes = []
    for channel, name in sorted(stored.keys() - wanted.keys()):
        await connection.execute(delete(channel_account).filter_by(channel=channel, name=name))
        changes.append(Change("remove", _account_kind(channel), name))
    for (channel, name), account in wanted.items():
        if change := difference(_account_kind(channel), name, stored.get((channel, name)), account):
            settings = account.model_dump(mode="json", exclude_defaults=True)
            await connection.execute(
                insert(channel_account)
                .values(channel=channel, name=name, settings=settings)
                .on_conflict_do_update(
                    index_elements=["channel", "name"], set_={"settings": settings, "updated_at": func.now()}
                )
            )
            changes.append(change)
    return changes


async def _loosened(connection: AsyncConnection, topics: Sequence[Topic]) -> dict[str, Classes]:
    """A retired topic counts too, or taking it out of the file and putting it back would do."""
    stored = await load_topics(connection, with_retired=True)
    templates = await load_classifications(connection, await load_tables(connection))
    return {
        topic.name: loosened
        for topic in topics
        if topic.name in stored
        and (loosened := not_covered(topic_classes(stored[topic.name], templates), topic_classes(topic, templates)))
    }


_TOPICS = Section[Topic](
    "topic",
    notification_topic,
    row=lambda topic: {
        "name": topic.name,
        "retired": False,
        "retention_days": topic.retention_days,
        "settings": settings_json(topic, "name", "retention_days"),
    },
    if_absent=Disable({"retired": True}, "retired; its history and preferences are kept"),
)


async def _apply_topics(
    connection: AsyncConnection, topics: Sequence[Topic], loosened: Mapping[str, Classes]
) -> list[Change]:
    stored = sorted((await load_topics(connection)).values(), key=lambda topic: topic.name)
    return [
        replace(change, detail=(change.detail + loosening_note(loosened.get(change.name, {}))).lstrip("; "))
        for change in await _TOPICS.apply(connection, stored, topics)
    ]
