"""Caches access tokens, and gets those of mail accounts from Google and Microsoft."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider_settings import OAuth
from postroom_core.outbound.client import HttpClient, Reply
from postroom_core.outbound.failure import AttemptError, hide_secrets
from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.refresh_tokens import token_origin

WAIT_SECONDS = 30
_RENEW_EARLY_SECONDS = 60
_USUAL_LIFETIME_SECONDS = 3600
_GOOGLE = "https://oauth2.googleapis.com/token"
_MICROSOFT = "https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token"
_APPLICATION_SCOPE = "https://outlook.office365.com/.default"
# Microsoft ties a refresh token to a user and a client, not to a scope, so SMTP and IMAP share the stored one.
SMTP_SCOPE = "https://outlook.office.com/SMTP.Send offline_access"
IMAP_SCOPE = "https://outlook.office.com/IMAP.AccessAsUser.All offline_access"


class TokenCache:
    """Shares one token among all of an account's sends until shortly before it expires."""

    def __init__(self, fetch: Callable[[], Awaitable[tuple[str, float]]]) -> None:
        """`fetch` returns a new token and its lifetime in seconds."""
        self._fetch = fetch
        self._renewing = asyncio.Lock()
        self._token = ""
        self._renew_at = 0.0

    async def current(self) -> str:
        async with self._renewing:
            # The wall clock is used because a token also ages while the machine is suspended.
            if time.time() >= self._renew_at:
                self._token, seconds = await self._fetch()
                self._renew_at = time.time() + seconds - _RENEW_EARLY_SECONDS
            return self._token

    def forget(self, refused_token: str) -> None:
        """When many sends are refused with the same token, only the first causes a renewal."""
        if refused_token == self._token:
            self._renew_at = 0


def granted_token(reply: Reply) -> tuple[str, float] | None:
    """Reads the access token and its lifetime from a token endpoint's reply (RFC 6749, section 5.1)."""
    token, lifetime = reply.string("access_token"), str(reply.fields.get("expires_in"))
    seconds = float(lifetime) if lifetime.isdecimal() else _USUAL_LIFETIME_SECONDS
    return (token, seconds) if reply.succeeded and token else None


class AccessTokens(TokenCache):
    def __init__(self, oauth: OAuth, credentials: Credentials, delegated_scope: str = SMTP_SCOPE) -> None:
        super().__init__(self._renew)
        self._delegated_scope = delegated_scope
        self._oauth = oauth
        self._credentials = credentials
        self._http = HttpClient(max_connections=1)
        self._newer_refresh_token = ""

    async def current(self) -> str:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                return await super().current()
        except TimeoutError:
            late = Outcome(Verdict.TRANSIENT, "oauth timeout", "no access token came in time", cause=Cause.CONNECTION)
            raise AttemptError(late) from None
        except AttemptError as error:
            # Only the request for a token failed. The mail itself has not been sent, and is not at fault.
            verdict = {Verdict.UNKNOWN: Verdict.TRANSIENT, Verdict.PERMANENT: Verdict.ACCOUNT_FAULT}.get(
                error.outcome.verdict, error.outcome.verdict
            )
            cause = Cause.CONNECTION if verdict is Verdict.TRANSIENT else Cause.LOGIN
            refusal = replace(error.outcome, verdict=verdict, code=f"oauth {error.outcome.code}", cause=cause)
            raise AttemptError(refusal) from None

    async def _renew(self) -> tuple[str, float]:
        if self._oauth.refresh_token_env:
            return await self._redeem_refresh_token(self._credentials.read(self._oauth.refresh_token_env))
        _, granted = await self._request({"grant_type": "client_credentials", "scope": _APPLICATION_SCOPE}, {})
        return granted

    async def _redeem_refresh_token(self, configured: str) -> tuple[str, float]:
        """Tries the stored token, then this process's own, which may be unsaved, then the configured one."""
        store, origin = self._credentials.refresh_tokens, token_origin(configured, self._oauth.token_url)
        form = {"grant_type": "refresh_token"} | ({"scope": self._delegated_scope} if self._oauth.tenant else {})
        refused: dict[str, AttemptError] = {}
        while True:
            # Read again after a refusal, since another process may have replaced the token meanwhile.
            known = (await store.read(origin) if store else None, self._newer_refresh_token, configured)
            token = next((token for token in known if token and token not in refused), None)
            if token is None:
                raise next(iter(refused.values()))
            try:
                reply, granted = await self._request(form, {"refresh_token": token})
                break
            except AttemptError as error:
                if "invalid_grant" not in error.outcome.code:
                    raise
                refused[token] = error
        # Google returns no new refresh token, because its old one does not expire.
        self._newer_refresh_token = reply.string("refresh_token") or token
        if store and reply.string("refresh_token"):
            await store.save(origin, self._newer_refresh_token)
        return granted

    async def _request(self, form: dict[str, str], secrets: dict[str, str]) -> tuple[Reply, tuple[str, float]]:
        oauth = self._oauth
        secrets = secrets | {"client_secret": self._credentials.read(oauth.client_secret_env)}
        url = oauth.token_url or (_MICROSOFT.format(tenant=oauth.tenant) if oauth.tenant else _GOOGLE)
        reply = await self._http.post(url, data={"client_id": oauth.client_id, **form, **secrets})
        if granted := granted_token(reply):
            return reply, granted
        # The whole body is never used as the detail, because it may hold tokens.
        detail = reply.string("error_description") or "no access token was given"
        raise AttemptError(
            hide_secrets(secrets.values(), reply.outcome(reply.usual_verdict, reply.string("error"), detail))
        )

    async def close(self) -> None:
        await self._http.close()
