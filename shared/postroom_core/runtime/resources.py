"""The settings and shared resources of one process."""

import asyncio
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Self, TypeVar

from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.database import OWN_PLANNING, Database
from postroom_core.runtime.keyring import KeyRing
from postroom_core.runtime.refresh_tokens import RefreshTokens
from postroom_core.runtime.settings import CredentialSettings, DatabaseSettings, KeySettings, Settings

S = TypeVar("S", bound=Settings)

KEY_RING_CHECK = "key_ring"


class Runtime:
    """Each resource is made on first use, so a role needs only the settings that it touches."""

    def __init__(self, environ: Mapping[str, str] = os.environ, *, most_connections: int | None = None) -> None:
        self.environ = environ
        self._most_connections = most_connections
        self.stopping = asyncio.Event()
        """Set on SIGTERM: services take no new work, finish what they hold, and return."""
        self.readiness: dict[str, Callable[[], bool]] = {}
        """Named checks; /readyz passes while all do."""
        self.unfit: set[str] = set()
        """The names of failing checks that would make every attempt fail. While there is one, nothing is claimed."""

    def settings(self, group: type[S]) -> S:
        return group.read(self.environ)

    @cached_property
    def database(self) -> Database:
        settings = self.settings(DatabaseSettings)
        connections = min(settings.database_connections, self._most_connections or settings.database_connections)
        return Database(settings.database_url, connections, set_up=OWN_PLANNING)

    @cached_property
    def keyring(self) -> KeyRing:
        # What a process seals under the wrong key, no other process can read.
        return KeyRing(self.settings(KeySettings).secret_keys, may_seal=lambda: KEY_RING_CHECK not in self.unfit)

    @cached_property
    def credentials(self) -> Credentials:
        return Credentials(self.environ, self.settings(CredentialSettings).allowed_secrets, RefreshTokens(self))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if "database" in self.__dict__:
            await self.database.close()
