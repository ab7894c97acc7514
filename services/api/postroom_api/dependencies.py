"""What routes depend on: the state that a process's requests share, the caller, and the check of its permission."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ParamSpec, TypeVar

from fastapi import Depends, HTTPException, Query, Request, params
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from postroom_api.outages import BrokerOutages
from postroom_api.people_runs import PeopleRuns
from postroom_core.access.authenticator import KeyAuthenticator, TooManyWrongKeysError
from postroom_core.access.callers import Caller
from postroom_core.access.keys import KeyExpiredError
from postroom_core.access.staff.oidc import IdentityProvider
from postroom_core.access.staff.settings import StaffSettings
from postroom_core.access.tenant_choice import choose_tenant
from postroom_core.admin.operation import Operation, Reach
from postroom_core.attachments.store import AttachmentStore
from postroom_core.intake.handler import CommandHandler
from postroom_core.intake.intake import Intake
from postroom_core.intake.sealing import Receiver
from postroom_core.runtime.resources import Runtime

_BEARER = HTTPBearer(auto_error=False, scheme_name="key", description="From `postroom keys create`.")

P = ParamSpec("P")
T = TypeVar("T")
HandlerFactory = Callable[[Runtime], CommandHandler[Any]]


class Backend:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._authenticator = KeyAuthenticator(runtime.database)
        staff = runtime.settings(StaffSettings)
        self.identity_provider = IdentityProvider(staff) if staff.issuer else None
        self.outages = BrokerOutages(runtime)
        self.attachments = AttachmentStore(runtime)
        self.receiver = Receiver(runtime)
        self.people = PeopleRuns(runtime)
        self._intakes: dict[HandlerFactory, Intake[Any]] = {}

    async def admit(self, request: Request, key: str) -> Caller:
        """Raises HTTPException: 401 for a wrong key, 429 after too many."""
        try:
            caller = await self._authenticator.admit(key, request.client.host if request.client else "")
        except TooManyWrongKeysError as error:
            wait = {"Retry-After": str(error.wait_seconds)}
            raise HTTPException(429, "too many wrong keys came from this address; wait a minute", wait) from None
        except KeyExpiredError as error:
            raise HTTPException(401, str(error), {"WWW-Authenticate": "Bearer"}) from None
        if caller is None:
            raise HTTPException(401, "the key is unknown or has been revoked", {"WWW-Authenticate": "Bearer"})
        return caller

    def intake(self, handler: HandlerFactory) -> Intake[Any]:
        """Keeps one intake for each kind of command, so that concurrent requests share their commits."""
        if handler not in self._intakes:
            self._intakes[handler] = Intake(self.runtime, handler(self.runtime))
        return self._intakes[handler]

    async def aclose(self) -> None:
        for intake in self._intakes.values():
            await intake.aclose()
        await self.attachments.close()
        if self.identity_provider:
            await self.identity_provider.aclose()


@dataclass(frozen=True, slots=True)
class ApiRequest:
    """A request whose key is valid."""

    http: Request
    backend: Backend
    caller: Caller

    async def body(self) -> bytes:
        """Starlette's own method would hold a large body twice, as its pieces and as their sum."""
        body = io.BytesIO()
        async for piece in self.http.stream():
            body.write(piece)
        return body.getvalue()

    def run(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return operation(self.backend.runtime, self.caller, *args, **kwargs)


async def authenticate(
    http: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
    tenant: Annotated[str | None, Query(description="Keeps the request to this tenant.")] = None,
) -> ApiRequest:
    if bearer is None:
        raise HTTPException(401, "send a key in the header `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"})
    backend: Backend = http.app.state.backend
    caller = await backend.admit(http, bearer.credentials)
    return ApiRequest(http, backend, await choose_tenant(backend.runtime, caller, tenant))


Authenticated = Annotated[ApiRequest, Depends(authenticate)]


def needs(operation: Operation[..., Any]) -> list[params.Depends]:
    """A route's `dependencies`. They refuse a caller who may not use the operation before any input is validated."""

    async def check(request: Authenticated) -> None:
        operation.check(request.caller)
        if request.caller.chosen_tenant and operation.reach is Reach.INSTALLATION:
            raise HTTPException(400, "this route concerns every tenant, so it takes no `tenant`")

    return [Depends(check)]
