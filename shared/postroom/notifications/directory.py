"""Who can be notified."""

import json
from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.email.addresses import AddressError, address_key, parse_mailbox
from postroom.errors import NotFoundError
from postroom.notifications.command import Profile, User
from postroom.results import Reason, Refusal


class StoredUser(BaseModel, frozen=True):
    user_id: str
    email: str | None
    locale: str | None
    time_zone: str | None
    roles: list[str]
    addresses: dict[str, str]
    created_at: datetime


_ADD = text("""
    INSERT INTO notification_user (user_id)
    SELECT * FROM unnest(CAST(:ids AS text[]) COLLATE "C") ORDER BY 1 ON CONFLICT DO NOTHING
""")
_LOCK = text("SELECT FROM notification_user WHERE user_id = ANY (:ids) ORDER BY user_id FOR NO KEY UPDATE")

_GIVEN = """
    given AS (
        SELECT * FROM jsonb_to_recordset(CAST(:users AS jsonb)) AS given (
            user_id text, email text, address_key text, locale text, time_zone text, roles text[], addresses jsonb
        )
    )
"""
_COLUMNS = ("email", "address_key", "locale", "time_zone", "addresses")
_KNOWN = ", ".join(f"known.{column}" for column in _COLUMNS)
_MERGED = ", ".join(f"coalesce(given.{column}, known.{column})" for column in _COLUMNS)
# Producers repeat the same details in every command. Leaving those rows alone keeps intake from waiting for a fan-out.
_CHANGED = text(f"""
    WITH {_GIVEN}
    SELECT given.user_id FROM given JOIN notification_user AS known ON known.user_id = given.user_id
    WHERE known.user_id = ANY (:ids) AND (
        ({_KNOWN}) IS DISTINCT FROM ({_MERGED})
        OR given.roles <> ARRAY(SELECT role FROM user_role WHERE user_id = known.user_id ORDER BY role)
    )
""")
_MERGE = text(f"""
    WITH {_GIVEN}, merged AS (
        UPDATE notification_user AS known SET ({", ".join(_COLUMNS)}) = ({_MERGED})
        FROM given WHERE known.user_id = ANY (:ids) AND known.user_id = given.user_id
    ), dropped AS (
        DELETE FROM user_role USING given
        WHERE user_role.user_id = ANY (:ids) AND user_role.user_id = given.user_id
          AND given.roles IS NOT NULL AND role <> ALL (given.roles)
    )
    INSERT INTO user_role (user_id, role) SELECT user_id, unnest(roles) FROM given WHERE user_id = ANY (:ids)
    ON CONFLICT DO NOTHING
""")
_CLEAR = text("""
    UPDATE notification_user SET email = NULL, address_key = NULL, locale = NULL, time_zone = NULL, addresses = '{}'
    WHERE user_id = :user_id
""")
_GET = text("""
    SELECT *, ARRAY(SELECT role FROM user_role WHERE user_id = :user_id ORDER BY role) AS roles
    FROM notification_user WHERE user_id = :user_id
""")
_WITH_ADDRESS = text("SELECT user_id FROM notification_user WHERE address_key = :key ORDER BY user_id")


def address_problems(profile: Profile, path: str = "") -> list[Reason]:
    try:
        if profile.email is not None:
            parse_mailbox(profile.email)
    except AddressError as error:
        return [Reason(code="invalid_address", field=f"{path}.email".lstrip("."), message=str(error))]
    return []


async def add_users(connection: AsyncConnection, user_ids: Sequence[str]) -> None:
    await connection.execute(_ADD, {"ids": user_ids})


async def lock_users(connection: AsyncConnection, user_ids: Sequence[str]) -> None:
    await connection.execute(_LOCK, {"ids": user_ids})


async def merge_users(connection: AsyncConnection, users: Sequence[User]) -> None:
    """Later entries for a user win, field by field. Raises `Refusal` for an address that is none."""
    if reasons := [reason for at, user in enumerate(users) for reason in address_problems(user, f"[{at}]")]:
        raise Refusal(reasons)
    given: dict[str, dict[str, object]] = {}
    for user in users:
        fields = given.setdefault(user.user_id, {})
        fields |= user.model_dump(exclude_none=True)
        if user.email is not None:
            address = parse_mailbox(user.email).address
            fields |= {"email": address, "address_key": address_key(address)}
        if user.roles is not None:
            fields["roles"] = sorted(set(user.roles))
    await add_users(connection, list(given))
    if detailed := {user_id: fields for user_id, fields in given.items() if len(fields) > 1}:
        values = {"users": json.dumps(list(detailed.values())), "ids": list(detailed)}
        if changed := (await connection.scalars(_CHANGED, values)).all():
            await lock_users(connection, changed)
            await connection.execute(_MERGE, values | {"ids": changed})


async def replace_user(connection: AsyncConnection, user_id: str, profile: Profile) -> StoredUser:
    """What `profile` leaves out is forgotten. Preferences, devices and the inbox stay."""
    if reasons := address_problems(profile):
        raise Refusal(reasons)
    await connection.execute(_CLEAR, {"user_id": user_id})
    await merge_users(connection, [User(user_id=user_id, **dict(profile) | {"roles": profile.roles or []})])
    return await get_user(connection, user_id)


async def get_user(connection: AsyncConnection, user_id: str) -> StoredUser:
    row = (await connection.execute(_GET, {"user_id": user_id})).mappings().one_or_none()
    if row is None:
        raise NotFoundError("there is no user with that id")
    return StoredUser.model_validate(row)


async def users_with_address(connection: AsyncConnection, address: str) -> Sequence[str]:
    return (await connection.scalars(_WITH_ADDRESS, {"key": address_key(address)})).all()
