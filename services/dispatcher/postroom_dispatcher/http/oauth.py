"""Access tokens from Google and Microsoft."""

import asyncio
import time
from dataclasses import replace

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider_fields import OAuth
from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.refresh_tokens import token_origin
from postroom_dispatcher.http.client import HttpClient, Reply
from postroom_dispatcher.transports.failure import AttemptError, hiding

WAIT_SECONDS = 30
_RENEW_EARLY_SECONDS = 60
_USUAL_LIFETIME_SECONDS = 3600
_GOOGLE = "https://oauth2.googleapis.com/token"
_MICROSOFT = "https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token"
_APPLICATION_SCOPE = "https://outlook.office365.com/.default"
_DELEGATED_SCOPE = "https://outlook.office.com/SMTP.Send offline_access"


class AccessTokens:
    """One token serves all of a provider's connections until shortly before it expires."""

    def __init__(self, oauth: OAuth, credentials: Credentials) -> None:
        self._oauth = oauth
        self._credentials = credentials
        self._http = HttpClient(max_connections=1)
        self._renewing = asyncio.Lock()
        self._token = ""
        self._good_until = 0.0
        self._newer_refresh_token = ""

    async def current(self) -> str:
        try:
            async with asyncio.timeout(WAIT_SECONDS), self._renewing:
                if time.monotonic() >= self._good_until:
                    await self._renew()
                return self._token
        except TimeoutError:
            late = Outcome(Verdict.TRANSIENT, "oauth timeout", "no access token came in time", cause=Cause.CONNECTION)
            raise AttemptError(late) from None
        except AttemptError as error:
            # Whatever became of this request, the mail itself has not been offered yet.
            verdict = {Verdict.UNKNOWN: Verdict.TRANSIENT, Verdict.PERMANENT: Verdict.ACCOUNT_FAULT}.get(
                error.outcome.verdict, error.outcome.verdict
            )
            cause = Cause.CONNECTION if verdict is Verdict.TRANSIENT else Cause.LOGIN
            refusal = replace(error.outcome, verdict=verdict, code=f"oauth {error.outcome.code}", cause=cause)
            raise AttemptError(refusal) from None

    def forget(self, refused_token: str) -> None:
        """Of many sends that were refused together, only the first causes a renewal."""
        if refused_token == self._token:
            self._good_until = 0

    async def _renew(self) -> None:
        if self._oauth.refresh_token_env:
            await self._redeem_refresh_token(self._credentials.read(self._oauth.refresh_token_env))
        else:
            await self._request({"grant_type": "client_credentials", "scope": _APPLICATION_SCOPE}, {})

    async def _redeem_refresh_token(self, configured: str) -> None:
        """Tries the stored token, then this process's own, which may be unsaved, then the configured one."""
        store, origin = self._credentials.refresh_tokens, token_origin(configured, self._oauth.token_url)
        form = {"grant_type": "refresh_token"} | ({"scope": _DELEGATED_SCOPE} if self._oauth.tenant else {})
        refused: dict[str, AttemptError] = {}
        while True:
            # Read again after a refusal, since another dispatcher may have replaced the token meanwhile.
            known = (await store.read(origin) if store else None, self._newer_refresh_token, configured)
            token = next((token for token in known if token and token not in refused), None)
            if token is None:
                raise next(iter(refused.values()))
            try:
                reply = await self._request(form, {"refresh_token": token})
                break
            except AttemptError as error:
                if "invalid_grant" not in error.outcome.code:
                    raise
                refused[token] = error
        # Google gives no new token, and its old one does not age.
        self._newer_refresh_token = reply.string("refresh_token") or token
        if store and reply.string("refresh_token"):
            await store.save(origin, self._newer_refresh_token)

    async def _request(self, form: dict[str, str], secrets: dict[str, str]) -> Reply:
        oauth = self._oauth
        secrets = secrets | {"client_secret": self._credentials.read(oauth.client_secret_env)}
        url = oauth.token_url or (_MICROSOFT.format(tenant=oauth.tenant) if oauth.tenant else _GOOGLE)
        reply = await self._http.post(url, data={"client_id": oauth.client_id, **form, **secrets})
        if not (reply.succeeded and reply.string("access_token")):
            # Never the whole body, which may hold tokens.
            detail = reply.string("error_description") or "no access token was given"
            refusal = reply.outcome(reply.usual_verdict, reply.string("error"), detail)
            raise AttemptError(hiding(secrets.values(), refusal))
        lifetime = str(reply.fields.get("expires_in"))
        seconds = float(lifetime) if lifetime.isdecimal() else _USUAL_LIFETIME_SECONDS
        self._token = reply.string("access_token")
        self._good_until = time.monotonic() + seconds - _RENEW_EARLY_SECONDS
        return reply

    async def close(self) -> None:
        await self._http.close()
