"""One box that takes whatever a person has in hand. Every reading of the text is tried, each through an index."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any, Protocol, TypeVar
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel, Field
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.messages import MessageStatus, MessageSummary
from postroom_api.console.request import ConsoleRequest
from postroom_core.email.filters import MessageFilter
from postroom_core.email.lookup import find_messages
from postroom_core.runtime.addresses import AddressError, parse_mailbox

MAX_TEXT_LENGTH = 1000

_HEADER_NAME = re.compile(r"^(?:to|cc|bcc|message-id|x-postroom-id):\s+", re.IGNORECASE)
_LINKED_RECORD = re.compile(r"([^\s:/#]+)[\s:/#]+(.+)")
_ID = re.compile(r"#?([0-9]{1,18})")
# What comes along when text is copied out of a chat, a log line or a spreadsheet.
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"))
_WRAPPING = " \t\u00a0\"'`“”‘’,;."

Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH), AfterValidator(str.strip)]
UtcTime = Annotated[
    datetime,
    AfterValidator(lambda moment: moment if moment.tzinfo else moment.replace(tzinfo=UTC)),
    Field(ge=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC)),
]


class _Identified(Protocol):
    @property
    def id(self) -> str: ...


Found = TypeVar("Found", bound=_Identified)


class Search(BaseModel, frozen=True):
    text: Text = ""
    status: MessageStatus | None = None
    template: Text | None = None
    producer: Annotated[str, Field(max_length=MAX_TEXT_LENGTH)] | None = None
    since: UtcTime | None = None
    until: UtcTime | None = None

    @property
    def narrowed(self) -> bool:
        return any((self.status, self.template, self.producer, self.since, self.until))

    @property
    def filter(self) -> MessageFilter:
        return MessageFilter(
            status=self.status, template=self.template, producer=self.producer, since=self.since, until=self.until
        )

    @property
    def as_one_filter(self) -> MessageFilter | None:
        """The filter together with the text. None if the text is anything but the start of a key."""
        prefix = read_text(self.text).key_prefix
        return None if self.text and prefix is None else replace(self.filter, key_prefix=prefix)


def seal_search(visit: ConsoleRequest, search: Search) -> str:
    return visit.seal(search.model_dump_json(exclude_defaults=True), "search")


def unseal_search(visit: ConsoleRequest, sealed: str) -> Search:
    return Search.model_validate_json(visit.unseal(sealed, "search"))


@dataclass(frozen=True, slots=True)
class Readings:
    """What a text could be."""

    keys: tuple[str, ...] = ()
    key_prefix: str | None = None
    id: int | None = None
    address: str | None = None
    rfc_message_id: str | None = None
    linked_record: tuple[str, str] | None = None

    def of_messages(self) -> Iterator[dict[str, Any]]:
        for key in self.keys:
            yield {"key": key}
            yield {"provider_message_id": key}
        for name in ("key_prefix", "id", "address", "rfc_message_id"):
            if (value := getattr(self, name)) is not None:
                yield {name: value}
        if self.linked_record:
            yield {"linked_table": self.linked_record[0], "linked_id": self.linked_record[1]}


def _address(*candidates: str) -> str | None:
    for candidate in candidates:
        if candidate.lower().startswith("mailto:"):
            candidate = unquote(candidate[len("mailto:") :].partition("?")[0])
        with suppress(AddressError):
            return parse_mailbox(candidate).address
    return None


def read_text(typed: str) -> Readings:
    whole = _HEADER_NAME.sub("", typed.translate(_INVISIBLE).strip())
    bare = whole.strip(_WRAPPING)
    id, linked = _ID.fullmatch(bare), _LINKED_RECORD.fullmatch(bare)
    return Readings(
        keys=tuple(dict.fromkeys(filter(None, (typed, bare)))),
        key_prefix=bare.removesuffix("*") if bare.endswith("*") and len(bare) > 1 else None,
        id=int(id[1]) if id else None,
        address=_address(bare, whole.rstrip(",;.")),
        rfc_message_id=bare if "@" in bare else None,
        linked_record=(linked[1], linked[2]) if linked else None,
    )


def newest_first(found: Iterable[Found], limit: int) -> list[Found]:
    """Each once, though several readings may have found it."""
    by_id = {int(one.id): one for one in found}
    return [by_id[id] for id in sorted(by_id, reverse=True)[:limit]]


async def search_messages(
    connection: AsyncConnection, search: Search, *, before: int | None, limit: int
) -> list[MessageSummary]:
    found: list[MessageSummary] = []
    for reading in read_text(search.text).of_messages() if search.text else [{}]:
        found += await find_messages(connection, replace(search.filter, **reading), before=before, limit=limit)
    return newest_first(found, limit)
