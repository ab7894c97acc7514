"""Carries a new classification over to the mail that is stored already, which was rendered without it."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import TextClause, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.config.changes import Change
from postroom_core.notifications.classification import DIGEST_ITEMS, OWN_FIELDS, topic_classes
from postroom_core.notifications.topics import Topic, load_topics
from postroom_core.templates.built_in import SECURE_MESSAGE, SECURE_MESSAGE_CONTENT
from postroom_core.templates.classification import (
    VARIABLES,
    Classes,
    describe_classifications,
    load_classifications,
    not_covered,
    shows_classified,
)
from postroom_core.templates.language.variables import Classification
from postroom_core.templates.rows import load_tables
from postroom_schema.tables.templates import template_version

# So that no statement comes near its time limit.
PAGE_SIZE = 5000

# A bare hash of the body would give a value away to whoever tries the likely ones, and a keyed one needs the body.
_MARK = """
    WITH page AS ({page} LIMIT :size), marked AS (
        UPDATE email_message SET classified = true, subject = NULL, body_sha256 = ''
        WHERE id = ANY (ARRAY(SELECT id FROM page)) AND NOT classified
          AND concat(template, ' ', template_version) <> ALL (:harmless)
        RETURNING id
    )
    SELECT (SELECT max(id) FROM page), count(*), count(*) FILTER (WHERE finished_at IS NULL)
    FROM delivery WHERE id = ANY (ARRAY(SELECT id FROM marked))
"""
_MARK_BY_TEMPLATE = text(
    _MARK.format(page="SELECT id FROM email_message WHERE template = :name AND id > :after ORDER BY id")
)
_MARK_BY_TOPIC = text(
    _MARK.format(
        page="SELECT message_id AS id FROM notification_mail WHERE topic = :name AND message_id > :after ORDER BY 1"
    )
)
# Any of these may quote a classified value.
_FREE_TEXT = dict.fromkeys((*OWN_FIELDS, DIGEST_ITEMS), Classification.PHI)


@dataclass(frozen=True, slots=True)
class _Classified:
    topics: Mapping[str, Topic]
    by_template: Mapping[str, Classes]
    by_topic: Mapping[str, Classes]


async def _read(connection: AsyncConnection) -> _Classified:
    templates = await load_classifications(connection, await load_tables(connection))
    topics = await load_topics(connection, with_retired=True)
    by_topic = {name: topic_classes(topic, templates) for name, topic in topics.items()}
    return _Classified(topics, {name: one.classes for name, one in templates.items()}, by_topic)


@asynccontextmanager
async def reclassifying_mail(connection: AsyncConnection) -> AsyncIterator[list[Change]]:
    """Goes around a change to the configuration. Afterwards the list says which mail has become classified."""
    before = await _read(connection)
    changes: list[Change] = []
    yield changes
    after = await _read(connection)
    for name, classes in after.by_template.items():
        if added := not_covered(classes, before.by_template.get(name, {})):
            harmless = await _showing_none(connection, [name], added)
            if outcome := await _mark(connection, _MARK_BY_TEMPLATE, name, harmless):
                changes.append(
                    Change("change", "template", name, f"now classifies {describe_classifications(added)}: {outcome}")
                )
    for name, topic in before.topics.items():
        if added := not_covered(after.by_topic[name], before.by_topic[name]):
            templates = [*topic.templates.values(), *topic.digest_templates.values()]
            harmless = await _showing_none(connection, templates, {**added, **_FREE_TEXT})
            if outcome := await _mark(connection, _MARK_BY_TOPIC, name, harmless):
                changes.append(
                    Change("change", "topic", name, f"now classifies {describe_classifications(added)}: {outcome}")
                )


async def _showing_none(connection: AsyncConnection, templates: Collection[str], classes: Classes) -> list[str]:
    """The versions of these templates that declare none of `classes`, each as its name, a space and its number."""
    version = template_version.c
    query = select(version.template, version.number, version.variables).where(version.template.in_(templates))
    rows = await connection.execute(query.where(version.activated_at.is_not(None)))
    declared = {f"{name} {number}": VARIABLES.validate_python(variables) for name, number, variables in rows}
    declared[f"{SECURE_MESSAGE.name} "] = SECURE_MESSAGE_CONTENT.variables
    return [key for key, variables in declared.items() if not shows_classified(variables, classes)]


async def _mark(connection: AsyncConnection, statement: TextClause, name: str, harmless: list[str]) -> str | None:
    after, marked, waiting = 0, 0, 0
    while after is not None:
        values = {"name": name, "harmless": harmless, "after": after, "size": PAGE_SIZE}
        after, more_marked, more_waiting = (await connection.execute(statement, values)).one()
        marked, waiting = marked + more_marked, waiting + more_waiting
    if not marked:
        return None
    outcome = f"{marked:,} stored {'mail becomes' if marked == 1 else 'mails become'} classified"
    return outcome + (
        f", {waiting:,} still to be sent, which takes a phi_allowed provider or fallback" if waiting else ""
    )
