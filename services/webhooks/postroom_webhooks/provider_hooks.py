"""Verifies and stores a provider's webhook post, and only then answers 200."""

from collections.abc import Sequence
from functools import cache

import httpx
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from postroom_core.config.cache import ConfigCache
from postroom_core.email.provider import Provider, load_providers
from postroom_core.inbound.entry_writer import EntryWriter, NewEntry
from postroom_core.inbound.verifier import VERIFIERS, VerificationError, WebhookPost
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.resources import Runtime
from postroom_webhooks.held_bytes import HeldBytes

LOOKUPS_PER_QUERY = 10_000
MAX_HELD_BYTES = 64 * 1024 * 1024
# A body up to this size is always taken. The limit on connections bounds the memory that such bodies use.
SMALL_BODY_BYTES = 65_536


class ProviderHooks:
    def __init__(self, runtime: Runtime, writer: EntryWriter, http: httpx.AsyncClient) -> None:
        self._database = runtime.database
        self._credentials = runtime.credentials
        self._writer = writer
        self._held = HeldBytes(SMALL_BODY_BYTES)
        self._providers = ConfigCache(load_providers)
        # Posts that arrive together share one read of the configuration, which starts after all of them arrived.
        self._lookups = GroupCommitter(self._look_up, limit=LOOKUPS_PER_QUERY)
        self._verifier_for = cache(lambda kind: VERIFIERS.load(kind)(http))

    async def _look_up(self, names: Sequence[str]) -> list[Provider | None]:
        async with self._database.autocommit() as connection:
            providers = await self._providers.current(connection)
        return [providers.by_name.get(name) for name in names]

    async def receive(self, request: Request) -> Response:
        kind = request.path_params["kind"]
        # A kind without a verifier has no webhook, even if it has a parser.
        provider = await self._lookups.submit(request.path_params["provider"]) if kind in VERIFIERS.names else None
        if provider is None or provider.kind != kind:
            raise HTTPException(404, "there is no provider of that kind and name")
        request.state.provider = provider.name
        verifier = self._verifier_for(kind)
        with self._held.reader(MAX_HELD_BYTES) as reader:
            body = await reader.read(request.stream())
            verified = await verifier.verify(WebhookPost(provider, self._credentials, request.headers, body))
            entry = NewEntry(kind, provider.name, verified.post_id or body, body, verified.content_hash)
            if not await self._writer.store(entry):
                raise VerificationError("the signature has been used for another event")
        return PlainTextResponse("stored\n")
