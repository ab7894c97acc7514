"""Short-lived tokens that open only one user's in-app inbox. Any replica can check one without the database."""

import base64
import time
from datetime import UTC, datetime

from pydantic import BaseModel
from starlette.exceptions import HTTPException

from postroom_core.access.callers import ForbiddenError
from postroom_core.notifications.in_app import hash_user_id
from postroom_core.runtime.keyring import KeyRing, UnsealError

PREFIX = "inbox_"
DEFAULT_SECONDS = 900
MAX_SECONDS = 3600
_PURPOSE = "inbox_token"


class InboxToken(BaseModel, frozen=True):
    token: str
    expires_at: datetime


def issue_token(keyring: KeyRing, user_id: str, seconds: int) -> InboxToken:
    expires = int(time.time()) + seconds
    sealed = keyring.subkeys(_PURPOSE).seal(f"{expires} {hash_user_id(user_id)}".encode(), "")
    token = PREFIX + base64.urlsafe_b64encode(sealed).decode().rstrip("=")
    return InboxToken(token=token, expires_at=datetime.fromtimestamp(expires, UTC))


def check_token(keyring: KeyRing, token: str, user_id: str) -> int:
    """Returns the token's expiry, in seconds since 1970."""
    challenge = {"WWW-Authenticate": "Bearer"}
    try:
        sealed = base64.urlsafe_b64decode(token.removeprefix(PREFIX) + "==")
        expires, owner = keyring.subkeys(_PURPOSE).open(sealed, "").decode().split()
    except (ValueError, UnsealError):
        raise HTTPException(401, "this is not an inbox token that Postroom issued", challenge) from None
    if int(expires) <= time.time():
        raise HTTPException(401, "the inbox token has expired; get a new one", challenge)
    if owner != hash_user_id(user_id):
        raise ForbiddenError("the token is for another user's inbox")
    return int(expires)
