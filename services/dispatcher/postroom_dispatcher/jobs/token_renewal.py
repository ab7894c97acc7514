"""Renews the Microsoft refresh tokens of idle providers. A fallback provider may be idle until its token expires."""

from functools import partial

from postroom_core.email.provider import load_providers
from postroom_core.outbound.failure import AttemptError
from postroom_core.outbound.oauth import AccessTokens
from postroom_core.runtime.credentials import CredentialError
from postroom_core.runtime.logs import log
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.refresh_tokens import token_origin
from postroom_core.runtime.resources import Runtime

CHECK_SECONDS = 3600


async def keep_tokens_fresh(runtime: Runtime) -> None:
    await repeat("token_renewal", partial(renew_idle_tokens, runtime), CHECK_SECONDS, runtime.stopping)


async def renew_idle_tokens(runtime: Runtime) -> None:
    async with runtime.database.autocommit() as connection:
        providers = await load_providers(connection)
    for provider in providers.by_name.values():
        oauth = provider.oauth
        if not (provider.enabled and oauth and oauth.tenant and oauth.refresh_token_env):
            continue
        try:
            origin = token_origin(runtime.credentials.read(oauth.refresh_token_env), oauth.token_url)
            if not await runtime.refresh_tokens.is_fresh(origin):
                tokens = AccessTokens(oauth, runtime.credentials)
                try:
                    await tokens.current()
                finally:
                    await tokens.close()
        except AttemptError as error:
            log.warning("refresh_token_not_renewed", provider=provider.name, code=error.outcome.code)
        except CredentialError:
            log.warning("refresh_token_not_renewed", provider=provider.name, code="credential")
