"""Loads, checks and stores the `inbound` section of the configuration file."""

from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, get_args

from pydantic import BeforeValidator, Field, TypeAdapter
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.config.sections import Remove, Section, settings_json
from postroom_core.email.provider import Provider
from postroom_core.inbound.sources.imap import ImapSource
from postroom_core.inbound.sources.source import Source
from postroom_core.inbound.sources.vendors import AnyVendorSource
from postroom_core.runtime.credentials import Credentials
from postroom_schema.tables.inbound import inbound_source

_MODELS: dict[str, type[Source]] = {
    kind: model
    for model in get_args(ImapSource | AnyVendorSource)
    for kind in get_args(model.model_fields["kind"].annotation)
}


def _read_by_kind(given: object) -> object:
    """pydantic's own choice would put the kind into each error's path, and speak of tags and discriminators."""
    if isinstance(given, Source):
        return given
    if not isinstance(given, dict):
        raise ValueError("must be an object with `name` and `kind`")
    if (kind := str(given.get("kind")).strip().lower()) not in _MODELS:
        raise ValueError(f"kind must be one of {', '.join(_MODELS)}")
    return _MODELS[kind].model_validate(given | {"kind": kind})


AnySource = Annotated[ImapSource | AnyVendorSource, Field(discriminator="kind"), BeforeValidator(_read_by_kind)]
LISTENER_SOURCES = ("smtp", "lmtp")
"""Mail that the listener takes has its protocol as its source."""

_STORED = TypeAdapter[Source](AnySource)

SOURCES = Section[Source](
    "inbound",
    inbound_source,
    row=lambda source: {"name": source.name, "settings": settings_json(source, "name")},
    if_absent=Remove("the mail that it has brought is kept"),
    describe_new=lambda source: source.kind,
)


async def load_sources(connection: AsyncConnection) -> dict[str, Source]:
    rows = await connection.execute(select(inbound_source).order_by(inbound_source.c.name))
    return {row.name: _STORED.validate_python(row.settings | {"name": row.name}) for row in rows}


def bounce_mailbox_problems(providers: Iterable[Provider], sources: Collection[str]) -> Iterator[str]:
    for provider in providers:
        if provider.enabled and provider.bounce_mailbox and provider.bounce_mailbox not in sources:
            yield (
                f"provider {provider.name}: its bounce_mailbox {provider.bounce_mailbox} is not the name of an entry "
                f"of `inbound`; there are: {', '.join(sources) or 'none'}"
            )


def source_problems(listed: Iterable[Source], credentials: Credentials) -> Iterator[str]:
    for source in listed:
        label = f"inbound {source.name}"
        if source.name in LISTENER_SOURCES:
            yield f"{label}: that name stands for mail that `postroom run inbound` takes; choose another"
        yield from (f"{label}: {problem}" for problem in source.problems())
        yield from credentials.naming_problems(label, source.variable_names)
