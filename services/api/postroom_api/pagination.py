"""Lists come a page at a time. A cursor names the last item seen, so new items never shift a page."""

from collections.abc import Sequence
from typing import Annotated, Any, Generic, Protocol, TypedDict, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field

from postroom_api.parameters import StrictModel

MAX_PAGE_SIZE = 200


class _HasId(Protocol):
    @property
    def id(self) -> object: ...


T = TypeVar("T")
Item = TypeVar("Item", bound=_HasId)


class Page(BaseModel, Generic[T]):
    items: Sequence[T]
    next_cursor: str | None = Field(default=None, description="Pass it as `cursor`; null on the last page.")


class PageBounds(TypedDict):
    """The keyword arguments of a `find` operation. The limit is one too high, to show whether another page follows."""

    before: int | None
    limit: int


PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="The most items on a page.")]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="A page's `next_cursor`.")]


class PageQuery(StrictModel):
    """The base of a list's query. Fetch with `**query.bounds`, and answer with `query.page(found)`."""

    cursor: Cursor = None
    limit: PageSize = 50

    @property
    def bounds(self) -> PageBounds:
        return {"before": None if self.cursor is None else int(self.cursor), "limit": self.limit + 1}

    @property
    def filters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"cursor", "limit"})

    def page(self, found: Sequence[Item]) -> "Page[Item]":
        items = found[: self.limit]
        return Page(items=items, next_cursor=str(items[-1].id) if len(found) > self.limit else None)
