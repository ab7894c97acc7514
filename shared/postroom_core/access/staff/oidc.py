"""Signs a member of staff in at an OpenID Connect provider, by the authorization code flow with PKCE.

Authlib builds the requests and checks the ID token's claims, and joserfc checks its signature. The calls are made
here, because Authlib's own client reads a reply of any size.
"""

import asyncio
import json
import secrets
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import httpx
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import ClaimError, ExpiredTokenError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry
from pydantic import BaseModel, Field, ValidationError

from postroom.wire.tls import https_context
from postroom_core.access.staff.member import MAX_NAME_LENGTH, Claims, SignInError, StaffMember, read_groups, read_name
from postroom_core.access.staff.settings import DISCOVERY_PATH, SecureUrl, StaffSettings

CALL_SECONDS = 10
MAX_CALLS = 10
MAX_REPLY_BYTES = 512 * 1024
# This is short, so that a provider that has gone down is reported on our page and not by the browser.
METADATA_SECONDS = 10
LEEWAY_SECONDS = 60
# These all use the provider's private key. `none` proves nothing, and HS256 only that the signer knew our secret.
ALGORITHMS = [*(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519"]

_ADVICE = {
    "access_denied": "the sign-in was cancelled, or your account is not assigned to Postroom",
    "invalid_scope": "set POSTROOM_OIDC_SCOPES to scopes that it allows this client",
    "invalid_client": "check POSTROOM_OIDC_CLIENT_ID, POSTROOM_OIDC_CLIENT_SECRET and POSTROOM_OIDC_CLIENT_AUTH",
    "unauthorized_client": "check POSTROOM_OIDC_CLIENT_SECRET, and that the client may use the authorization code flow",
    "invalid_request": "check the redirect URI and the other settings of the client",
    "invalid_grant": "the code has been used or has expired, so sign in again",
}
_CLAIM_NAMES = {"aud": "audience", "azp": "authorized party", "iss": "issuer", "sub": "subject"}


class ProviderUnavailableError(SignInError):
    """The provider gave no usable answer, so nothing is known about the person."""


class Metadata(BaseModel, frozen=True):
    """The provider's discovery document."""

    issuer: str
    authorization_endpoint: SecureUrl
    token_endpoint: SecureUrl
    jwks_uri: SecureUrl
    userinfo_endpoint: SecureUrl | None = None
    scopes_supported: list[str] = ["profile", "email"]
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]
    authorization_response_iss_parameter_supported: bool = False


class _Signatures(JWSRegistry):
    """The library's own limits refuse a header with a certificate, and a token with many long names of groups."""

    max_header_length = max_payload_length = MAX_REPLY_BYTES


def _secret() -> str:
    return secrets.token_urlsafe(32)


class Attempt(BaseModel, frozen=True):
    """What the start of a sign-in must hand on to its end."""

    redirect_uri: str
    state: str = Field(default_factory=_secret)
    nonce: str = Field(default_factory=_secret)
    verifier: str = Field(default_factory=_secret, repr=False)


def _refusal(code: object) -> SignInError:
    """Only a known code is quoted, because the query of a callback can hold any text."""
    if not (isinstance(code, str) and code in _ADVICE):
        return SignInError("the identity provider refused the sign-in; its log says why")
    return SignInError(f"the identity provider answered {code}: {_ADVICE[code]}")


class IdentityProvider:
    """Nothing is asked of the provider before the first sign-in, so the service starts while it is down."""

    def __init__(self, settings: StaffSettings) -> None:
        self.settings = settings
        self._issuer = settings.issuer
        self._calls = asyncio.Semaphore(MAX_CALLS)
        self._metadata: tuple[float, Metadata] | None = None

    async def discover(self) -> Metadata:
        if self._metadata and time.monotonic() < self._metadata[0]:
            return self._metadata[1]
        document = await self._call("discovery document", "GET", self._issuer + DISCOVERY_PATH)
        try:
            metadata = Metadata.model_validate(document)
        except ValidationError as invalid:
            problem = f"{invalid.errors()[0]['loc'][0]} is missing or wrong, or does not use https"
            raise ProviderUnavailableError(f"in the identity provider's discovery document, {problem}") from None
        if metadata.issuer.rstrip("/") != self._issuer:
            problem = f"the identity provider calls itself {metadata.issuer[:200]!r}"
            raise ProviderUnavailableError(f"{problem}, and POSTROOM_OIDC_ISSUER must be the same")
        self._metadata = time.monotonic() + METADATA_SECONDS, metadata
        return metadata

    def scopes(self, metadata: Metadata) -> list[str]:
        """Dex and Okta send groups only for the scope `groups`, and providers that do not list it may refuse it."""
        offered = [scope for scope in ("profile", "email", "groups") if scope in metadata.scopes_supported]
        return list(dict.fromkeys(["openid", *(self.settings.oidc_scopes.replace(",", " ").split() or offered)]))

    async def authorization_url(self, attempt: Attempt, *, ask_again: bool) -> str:
        """With `ask_again`, the provider asks who is there even if the browser is still signed in to it."""
        metadata = await self.discover()
        return prepare_grant_uri(
            metadata.authorization_endpoint,
            self.settings.oidc_client_id,
            "code",
            attempt.redirect_uri,
            self.scopes(metadata),
            attempt.state,
            nonce=attempt.nonce,
            code_challenge=create_s256_code_challenge(attempt.verifier),
            code_challenge_method="S256",
            prompt="login" if ask_again else None,
        )

    async def identify(self, attempt: Attempt, callback: Mapping[str, str]) -> StaffMember:
        """`callback` is the query that the browser came back with. The caller has found `attempt` by its state."""
        if "error" in callback or not callback.get("code"):
            raise _refusal(callback.get("error"))
        metadata = await self.discover()
        # A provider that announces the `iss` parameter must send it (RFC 9207).
        if_absent = None if metadata.authorization_response_iss_parameter_supported else metadata.issuer
        if callback.get("iss", if_absent) != metadata.issuer:
            raise SignInError("the answer did not come from the identity provider in POSTROOM_OIDC_ISSUER")
        tokens = await self._redeem(metadata, attempt, callback["code"])
        claims = await self._verify(metadata, attempt, tokens)
        name, groups = read_name(claims), read_groups(claims, self.settings.oidc_groups_claim)
        if name is None or groups is None:
            try:
                profile = await self._userinfo(metadata, tokens, claims["sub"])
            except ProviderUnavailableError:
                # The subject can stand in for a name, but nothing can for the groups.
                if groups is None:
                    raise
                profile = {}
            name = name or read_name(profile)
            groups = read_groups(profile, self.settings.oidc_groups_claim) if groups is None else groups
        return StaffMember(issuer=self._issuer, subject=claims["sub"], name=name or "unnamed", groups=groups or ())

    async def _redeem(self, metadata: Metadata, attempt: Attempt, code: str) -> Claims:
        settings = self.settings
        takes_basic = "client_secret_basic" in metadata.token_endpoint_auth_methods_supported
        method = settings.oidc_client_auth or ("client_secret_basic" if takes_basic else "client_secret_post")
        url, headers, body = ClientAuth(settings.oidc_client_id, settings.oidc_client_secret, method).prepare(
            "POST",
            metadata.token_endpoint,
            {"Content-Type": "application/x-www-form-urlencoded"},
            prepare_token_request(
                "authorization_code", redirect_uri=attempt.redirect_uri, code=code, code_verifier=attempt.verifier
            ),
        )
        return await self._call("token endpoint", "POST", url, headers=headers, content=body)

    async def _verify(self, metadata: Metadata, attempt: Attempt, tokens: Claims) -> Claims:
        if not isinstance(tokens.get("id_token"), str):
            raise SignInError("the identity provider sent no ID token")
        # Sign-ins are rare, so each one fetches the keys. A new key then works at once, and a withdrawn one stops.
        keys: Any = await self._call("list of keys", "GET", metadata.jwks_uri)
        registry = _Signatures(algorithms=ALGORITHMS, strict_check_header=False)
        expected = {
            "client_id": self.settings.oidc_client_id,
            "nonce": attempt.nonce,
            "access_token": tokens.get("access_token"),
        }
        try:
            token = jwt.decode(tokens["id_token"], KeySet.import_key_set(keys), registry=registry)
            claims = CodeIDToken(token.claims, token.header, {"iss": {"value": metadata.issuer}}, expected)
            claims.validate(leeway=LEEWAY_SECONDS)
        except ExpiredTokenError:
            raise SignInError("the ID token has expired; check the clocks of Postroom and the provider") from None
        except ClaimError as error:
            raise SignInError(f"the ID token has the wrong {_CLAIM_NAMES.get(error.claim, error.claim)}") from None
        except (JoseError, ValueError, KeyError, TypeError):
            raise SignInError("the ID token is not signed with one of the provider's published keys") from None
        subject = claims["sub"]
        if not (isinstance(subject, str) and subject.isprintable() and 0 < len(subject) <= MAX_NAME_LENGTH):
            raise SignInError("the ID token has the wrong subject")
        return claims

    async def _userinfo(self, metadata: Metadata, tokens: Claims, subject: str) -> Claims:
        if not metadata.userinfo_endpoint:
            return {}
        bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
        profile = await self._call("userinfo endpoint", "GET", metadata.userinfo_endpoint, headers=bearer)
        if profile.get("sub") != subject:
            raise SignInError("the userinfo endpoint described another person than the ID token")
        return profile

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        headers = {"User-Agent": "Postroom", "Accept": "application/json", "Accept-Encoding": "identity"}
        return httpx.AsyncClient(verify=https_context(), headers=headers, timeout=None)

    async def _call(self, what: str, method: str, url: str, **request: Any) -> Claims:
        """It follows no redirect, which could leak the secret or leave https."""
        what, body = f"the identity provider's {what}", bytearray()
        try:
            async with asyncio.timeout(CALL_SECONDS), self._calls, self._http.stream(method, url, **request) as reply:
                async for chunk in reply.aiter_raw():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise ProviderUnavailableError(f"{what} sent more than {MAX_REPLY_BYTES:,} bytes")
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise ProviderUnavailableError(f"Postroom cannot reach {what} ({type(error).__name__})") from None
        try:
            fields = json.loads(body)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise ProviderUnavailableError(f"{what} answered with status {reply.status_code}, and not in JSON")
        if method == "POST" and reply.status_code in (400, 401):
            raise _refusal(fields.get("error"))
        if reply.status_code != 200:
            raise ProviderUnavailableError(f"{what} answered with status {reply.status_code}")
        return fields

    async def aclose(self) -> None:
        if "_http" in self.__dict__:
            await self._http.aclose()
