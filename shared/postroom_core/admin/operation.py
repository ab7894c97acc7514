"""Declares an operation, which is one thing that a caller can read or change, and the permission that it needs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Concatenate, Generic, ParamSpec, TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.access.callers import Caller, Permission
from postroom_core.runtime.resources import Runtime

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", covariant=True)


@dataclass(frozen=True, slots=True)
class Operation(Generic[P, R]):
    """Every call checks the permission. Routes and pages also call `check` early, before they parse any input."""

    function: Callable[Concatenate[Runtime, Caller, P], R]
    any_of: tuple[Permission, ...]
    purpose: str

    def allows(self, caller: Caller) -> bool:
        return any(map(caller.may, self.any_of))

    def check(self, caller: Caller) -> None:
        caller.require(*self.any_of, to=self.purpose)

    def __call__(self, runtime: Runtime, caller: Caller, /, *args: P.args, **kwargs: P.kwargs) -> R:
        self.check(caller)
        return self.function(runtime, caller, *args, **kwargs)


def requires(*any_of: Permission, to: str) -> Callable[[Callable[Concatenate[Runtime, Caller, P], R]], Operation[P, R]]:
    """Makes a function an operation. `to` ends the sentence "a key needs the manage permission to ..."."""
    return lambda function: Operation(function, any_of, to)


def reads(
    query: Callable[Concatenate[AsyncConnection, P], Awaitable[T]], permission: Permission, *, to: str
) -> Operation[P, Awaitable[T]]:
    """Makes an operation of a query whose answer is the same for every caller who has the permission."""

    async def run(runtime: Runtime, _: Caller, /, *args: P.args, **kwargs: P.kwargs) -> T:
        async with runtime.database.autocommit() as connection:
            return await query(connection, *args, **kwargs)

    return Operation(run, (permission,), to)
