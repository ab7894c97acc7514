"""Lists come a page at a time. A cursor names the last item seen, so new items never shift a page."""

from collections.abc import Sequence
from typing import Annotated, Any, Generic, Protocol, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field

from postroom_api.parameters import Given

MAX_PAGE_SIZE = 200


class _Identified(Protocol):
    @property
    def id(self) -> object: ...


T = TypeVar("T")
Item = TypeVar("Item", bound=_Identified)


class Page(BaseModel, Generic[T]):
    items: Sequence[T]
    next_cursor: str | None = Field(default=None, description="Pass it as `cursor`; null on the last page.")


class Window:
    """Fetch `before=window.before, limit=window.fetch`, then answer `window.page(found)`."""

    def __init__(self, before: int | None, size: int) -> None:
        self.before = before
        self._size = size
        # The one too many shows whether another page follows.
        self.fetch = size + 1

    def page(self, found: Sequence[Item]) -> "Page[Item]":
        items = found[: self._size]
        return Page(items=items, next_cursor=str(items[-1].id) if len(found) > self._size else None)


PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE, description="The most items on a page.")]


Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="A page's `next_cursor`.")]


class PageQuery(Given):
    """The base of a list's filters."""

    cursor: Cursor = None
    limit: PageSize = 50

    @property
    def window(self) -> Window:
        return Window(None if self.cursor is None else int(self.cursor), self.limit)

    @property
    def filters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"cursor", "limit"})
