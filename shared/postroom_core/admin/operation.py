"""Declares an operation, which is one thing that a caller can read or change, and who may use it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Concatenate, Generic, ParamSpec, TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.access.callers import Caller, ForbiddenError, Permission
from postroom_core.runtime.resources import Runtime

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", covariant=True)


class Reach(Enum):
    """Says what an operation means to a caller who is bound to tenants."""

    INSTALLATION = auto()
    """It shows or changes something of every tenant, so a bound caller is refused. This is the default."""
    SHARED = auto()
    """It only reads what all tenants use, such as templates, and shows no tenant's data."""
    TENANTS = auto()
    """It keeps to `caller.tenants`, or to `caller.tenant`."""


@dataclass(frozen=True, slots=True)
class Operation(Generic[P, R]):
    """Every call checks the permission. Routes and pages also call `check` early, before they parse any input."""

    function: Callable[Concatenate[Runtime, Caller, P], R]
    any_of: tuple[Permission, ...]
    purpose: str
    reach: Reach

    def _is_beyond(self, caller: Caller) -> bool:
        return self.reach is Reach.INSTALLATION and caller.bound_to is not None

    def allows(self, caller: Caller) -> bool:
        return any(map(caller.may, self.any_of)) and not self._is_beyond(caller)

    def check(self, caller: Caller) -> None:
        caller.require(*self.any_of, to=self.purpose)
        if self._is_beyond(caller):
            raise ForbiddenError(f"a key or a role that is bound to tenants may not {self.purpose}")

    def __call__(self, runtime: Runtime, caller: Caller, /, *args: P.args, **kwargs: P.kwargs) -> R:
        self.check(caller)
        return self.function(runtime, caller, *args, **kwargs)


def requires(
    *any_of: Permission, to: str, reach: Reach = Reach.INSTALLATION
) -> Callable[[Callable[Concatenate[Runtime, Caller, P], R]], Operation[P, R]]:
    """Makes a function an operation. `to` ends the sentence "a key needs the manage permission to ..."."""
    return lambda function: Operation(function, any_of, to, reach)


def reads(
    query: Callable[Concatenate[AsyncConnection, P], Awaitable[T]],
    permission: Permission,
    *,
    to: str,
    reach: Reach = Reach.INSTALLATION,
) -> Operation[P, Awaitable[T]]:
    """Makes an operation of a query whose answer is the same for every caller who has the permission."""
    if reach is Reach.TENANTS:
        raise ValueError("this query is not told the caller's tenants; declare a function with `requires`")

    async def run(runtime: Runtime, _: Caller, /, *args: P.args, **kwargs: P.kwargs) -> T:
        async with runtime.database.autocommit() as connection:
            return await query(connection, *args, **kwargs)

    return Operation(run, (permission,), to, reach)
