"""The state that all requests of one process share."""

from collections.abc import Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from postroom_api.outages import BrokerOutages
from postroom_core.access.authenticator import KeyAuthenticator, TooManyWrongKeysError
from postroom_core.access.callers import Caller
from postroom_core.intake.handler import CommandHandler
from postroom_core.intake.intake import Intake
from postroom_core.runtime.resources import Runtime

HandlerFactory = Callable[[Runtime], CommandHandler[Any]]


class Backend:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.database = runtime.database
        self._authenticator = KeyAuthenticator(runtime.database)
        self.outages = BrokerOutages(runtime)
        self._intakes: dict[HandlerFactory, Intake[Any]] = {}

    async def admit(self, request: Request, key: str) -> Caller:
        """Raises HTTPException: 401 for a wrong key, 429 after too many."""
        try:
            caller = await self._authenticator.admit(key, request.client.host if request.client else "")
        except TooManyWrongKeysError as error:
            wait = {"Retry-After": str(error.wait_seconds)}
            raise HTTPException(429, "too many wrong keys came from this address; wait a minute", wait) from None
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
