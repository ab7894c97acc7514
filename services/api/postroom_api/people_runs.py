"""Runs exports and erasures, a few at a time, because each reads through stored content and holds part of it."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from postroom_core.access.callers import Caller
from postroom_core.admin.erasure.erase import Erased, erase
from postroom_core.admin.export.export import export_person
from postroom_core.runtime.resources import Runtime
from postroom_core.tenants.scope import Tenants

MAX_RUNS = 8
# Callers are counted by their tenants, because a tenant's admin can make any number of keys.
MAX_RUNS_PER_BINDING = 2

_ZIP_HEADERS = {"Content-Type": "application/zip", "Content-Disposition": 'attachment; filename="personal-data.zip"'}
_WAIT = {"Retry-After": "5"}


class _Download(StreamingResponse):
    """The zip file is made as it is sent, so the turn lasts until the response ends or breaks off."""

    def __init__(self, content: AsyncIterator[bytes], turn: ExitStack) -> None:
        super().__init__(content, headers=_ZIP_HEADERS)
        self._turn = turn

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._turn:
            await super().__call__(scope, receive, send)


class PeopleRuns:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._running: Counter[Tenants] = Counter()

    async def export(self, caller: Caller, address: str) -> Response:
        with ExitStack() as turn:
            turn.enter_context(self._turn(caller))
            return _Download(await export_person(self._runtime, caller, address), turn.pop_all())

    async def erase(self, caller: Caller, addresses: Sequence[str], *, dry_run: bool) -> Erased:
        with self._turn(caller):
            return await erase(self._runtime, caller, addresses, dry_run=dry_run)

    @contextmanager
    def _turn(self, caller: Caller) -> Iterator[None]:
        if self._running[caller.bound_to] >= MAX_RUNS_PER_BINDING:
            problem = f"at most {MAX_RUNS_PER_BINDING} exports or erasures run at once; try again when one has ended"
            raise HTTPException(429, problem, _WAIT)
        if self._running.total() >= MAX_RUNS:
            raise HTTPException(503, "this replica is busy with other exports and erasures; try again", _WAIT)
        own = Counter([caller.bound_to])
        self._running += own
        try:
            yield
        finally:
            self._running -= own
