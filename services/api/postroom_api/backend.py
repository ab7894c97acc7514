"""What all requests of one process share."""

from collections.abc import Callable
from typing import Any

from postroom.intake.intake import Intake
from postroom.intake.kind import Kind
from postroom.service.runtime import Runtime
from postroom_api.gate import Gate
from postroom_api.outages import Outages

KindFactory = Callable[[Runtime], Kind[Any]]


class Backend:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.database = runtime.database
        self.keyring = runtime.keyring
        self.gate = Gate(runtime.database)
        self.outages = Outages(runtime)
        self._intakes: dict[KindFactory, Intake[Any]] = {}

    def intake(self, kind: KindFactory) -> Intake[Any]:
        """One for each kind of command, so that concurrent requests share their commits."""
        if kind not in self._intakes:
            self._intakes[kind] = Intake(self.runtime, kind(self.runtime))
        return self._intakes[kind]

    async def aclose(self) -> None:
        for intake in self._intakes.values():
            await intake.kind.close()
