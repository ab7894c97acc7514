"""Reads a notification's recipients as users, a page at a time."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import text

from postroom.errors import PostroomError
from postroom.logs import describe
from postroom.notifications.directory import merge_users
from postroom.notifications.resolvers import ROLE, SUBSCRIBERS, USER, Resolver, plugin_resolvers, split_recipient
from postroom.results import Refusal
from postroom.service.runtime import Runtime

RESOLVER_SECONDS = 30

_MEMBERS = {
    ROLE: text("SELECT user_id FROM user_role WHERE role = :name AND user_id > :after ORDER BY user_id LIMIT :limit"),
    SUBSCRIBERS: text("""
        SELECT user_id FROM topic_preference WHERE topic = :name AND subscribed AND user_id > :after
        ORDER BY user_id LIMIT :limit
    """),
}


class ResolverError(PostroomError):
    """A plug-in could not say who its recipient stands for."""


@dataclass(frozen=True, slots=True)
class Progress:
    remaining: Sequence[str]
    after: str | None
    """The last user done of the first of `remaining`."""


class Audiences:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._resolvers: dict[str, Resolver] = {}

    async def next_page(self, topic: str, progress: Progress, size: int) -> tuple[list[str], Progress]:
        users: list[str] = []
        done, after = 0, progress.after
        while done < len(progress.remaining) and (room := size - len(users)) > 0:
            kind, argument = split_recipient(progress.remaining[done])
            if kind == USER:
                page: Sequence[str] = [argument]
            elif kind in _MEMBERS:
                values = {"name": argument if kind == ROLE else topic, "after": after or "", "limit": room}
                async with self._runtime.database.autocommit() as connection:
                    page = (await connection.scalars(_MEMBERS[kind], values)).all()
            else:
                page = await self._resolve(kind, argument, after, room)
            users += page
            done, after = (done + 1, None) if kind == USER or len(page) < room else (done, page[-1])
        return users, Progress(progress.remaining[done:], after)

    async def _resolve(self, name: str, argument: str, after: str | None, limit: int) -> list[str]:
        if name not in plugin_resolvers():
            raise ResolverError(f"resolver {name} is not installed where this dispatcher runs")
        try:
            if name not in self._resolvers:
                self._resolvers[name] = plugin_resolvers()[name].load()(self._runtime.credentials)
            async with asyncio.timeout(RESOLVER_SECONDS):
                users = await self._resolvers[name].users(argument, after, limit)
        except Exception as error:
            failure = describe(error)
            raise ResolverError(f"resolver {name} failed: {failure.get('reason', failure['error'])}") from None
        if users and users[-1].user_id == after:
            raise ResolverError(f"resolver {name} gave the same page twice; it must heed `after`")
        try:
            async with self._runtime.database.transaction() as connection:
                await merge_users(connection, users)
        except Refusal:
            raise ResolverError(f"resolver {name} gave a user whose email is not an address") from None
        return [user.user_id for user in users]

    async def close(self) -> None:
        for resolver in self._resolvers.values():
            await resolver.close()
