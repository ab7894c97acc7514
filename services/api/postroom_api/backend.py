"""What all requests of one process share."""

from collections.abc import Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from postroom_api.outages import Outages
from postroom_core.access.authenticator import KeyAuthenticator, TooManyWrongKeysError
from postroom_core.access.callers import Caller
from postroom_core.intake.handler import CommandHandler
from postroom_core.intake.intake import Intake
from postroom_core.runtime.resources import Runtime

KindFactory = Callable[[Runtime], CommandHandler[Any]]


class Backend:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.database = runtime.database
        self.keyring = runtime.keyring
        self._gate = KeyAuthenticator(runtime.database)
        self.outages = Outages(runtime)
        self._intakes: dict[KindFactory, Intake[Any]] = {}

    async def admit(self, request: Request, key: str) -> Caller:
        """Raises HTTPException: 401 for a wrong key, 429 after too many."""
        try:
            caller = await self._gate.admit(key, request.client.host if request.client else "")
        except TooManyWrongKeysError as error:
            wait = {"Retry-After": str(error.wait_seconds)}
            raise HTTPException(429, "too many wrong keys came from this address; wait a minute", wait) from None
        if caller is None:
            raise HTTPException(401, "the key is unknown or has been revoked", {"WWW-Authenticate": "Bearer"})
        return caller

    def intake(self, kind: KindFactory) -> Intake[Any]:
        """One for each kind of command, so that concurrent requests share their commits."""
        if kind not in self._intakes:
            self._intakes[kind] = Intake(self.runtime, kind(self.runtime))
        return self._intakes[kind]

    async def aclose(self) -> None:
        for intake in self._intakes.values():
            await intake.aclose()
