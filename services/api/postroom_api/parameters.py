"""The parameters that several routes take, and the pages in which lists are returned."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Generic, Protocol, TypedDict, TypeVar

from fastapi import Depends, Path, Query
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from postroom.addresses import MAX_MAILBOX_LENGTH
from postroom.commands import MAX_KEY_LENGTH
from postroom_core.email.search import parse_id
from postroom_core.runtime.settings import parse_time

MAX_PAGE_SIZE = 200


class StrictModel(BaseModel):
    """The base of bodies and queries. It refuses unknown names, because a misspelt filter would match everything."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class StrictQuery(StrictModel):
    """The base of a query. Every route takes `tenant`, which `authenticate` has read already."""

    @model_validator(mode="before")
    @classmethod
    def _without_tenant(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if name != "tenant"}


def _read_time(typed: object) -> datetime:
    try:
        return parse_time(str(typed))
    except ValueError as error:
        raise ValueError(f"{error}; in a URL, write + as %2B") from None


async def _id(id: Annotated[str, Path()]) -> int:
    return parse_id(id)


Id = Annotated[int, Depends(_id)]
Text = Annotated[str, Field(min_length=1, max_length=MAX_KEY_LENGTH, pattern=r"^[^\x00]*$")]
Address = Annotated[str, Field(min_length=1, max_length=MAX_MAILBOX_LENGTH, pattern=r"^[^\x00]*$")]
Time = Annotated[datetime, BeforeValidator(_read_time), Field(description="ISO 8601; UTC unless it has an offset.")]


class _HasId(Protocol):
    @property
    def id(self) -> object: ...


T = TypeVar("T")
Item = TypeVar("Item", bound=_HasId)


# A cursor names the last item seen, so that new items never shift a page.
class Page(BaseModel, Generic[T]):
    items: Sequence[T]
    next_cursor: str | None = Field(default=None, description="Pass it as `cursor`; null on the last page.")


class PageBounds(TypedDict):
    """The keyword arguments of a `find` operation. The limit is one too high, to show whether another page follows."""

    before: int | None
    limit: int


PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="The most items on a page.")]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="A page's `next_cursor`.")]


class PageQuery(StrictQuery):
    """The base of a list's query. Fetch with `**query.bounds`, and answer with `query.page(found)`."""

    cursor: Cursor = None
    limit: PageSize = 50

    @property
    def bounds(self) -> PageBounds:
        return {"before": None if self.cursor is None else int(self.cursor), "limit": self.limit + 1}

    @property
    def filters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"cursor", "limit"}, by_alias=True)

    def page(self, found: Sequence[Item]) -> "Page[Item]":
        items = found[: self.limit]
        return Page(items=items, next_cursor=str(items[-1].id) if len(found) > self.limit else None)
