"""The dependencies that routes declare. A route names its admin operation, and that decides who may call it."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, params
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from postroom_api.backend import Backend
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import Operation
from postroom_core.runtime.resources import Runtime

_BEARER = HTTPBearer(auto_error=False, scheme_name="key", description="From `postroom keys create`.")


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


CurrentBackend = Annotated[Backend, Depends(_backend)]
Shared = CurrentBackend  # moved


async def _runtime(backend: CurrentBackend) -> Runtime:
    return backend.runtime


async def authenticate(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> Caller:
    if bearer is None:
        raise HTTPException(401, "send a key in the header `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"})
    return await (await _backend(request)).admit(request, bearer.credentials)


CurrentRuntime = Annotated[Runtime, Depends(_runtime)]
CurrentCaller = Annotated[Caller, Depends(authenticate)]


def needs(operation: Operation[..., Any]) -> list[params.Depends]:
    """A route's `dependencies`. They refuse a caller who may not use the operation before any input is validated."""

    async def check(caller: CurrentCaller) -> None:
        operation.check(caller)

    return [Depends(check)]


@dataclass(frozen=True, slots=True)
class Needs:
    any_of: tuple[Permission, ...]

    async def __call__(
        self, request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
    ) -> Caller:
        if bearer is None:
            raise HTTPException(
                401, "send a key in the header `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"}
            )
        caller = await (await _backend(request)).admit(request, bearer.credentials)
        caller.require(*self.any_of)
        return caller


Viewer = Annotated[Caller, Depends(Needs((Permission.VIEW,)))]
Admin = Annotated[Caller, Depends(Needs((Permission.ADMIN,)))]
# The route must keep to `caller.only_producer`.
ViewerOrSender = Annotated[Caller, Depends(Needs((Permission.VIEW, Permission.SEND)))]
