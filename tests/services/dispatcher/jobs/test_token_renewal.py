"""Microsoft's delegated sign-in, whose refresh tokens last 90 days, across restarts."""

import asyncio
from urllib.parse import parse_qsl

import pytest
from sqlalchemy import text

from postroom_cli.operator import local_caller
from postroom_core.admin.rekey import rekey
from postroom_core.delivery.outcome import Verdict
from postroom_core.email.provider import Provider
from postroom_core.runtime import refresh_tokens
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher import service as dispatcher
from postroom_dispatcher.channels.adapter_cache import transport_cache
from postroom_dispatcher.jobs.token_renewal import renew_idle_tokens
from tests.support.command_line import run_cli
from tests.support.filled_database import let_pass, purge
from tests.support.mails import make_mail
from tests.support.vendors.mime_apis import TokenServer
from tests.support.vendors.server import Answer, require
from tests.support.waiting import until


class AgingTokens(TokenServer):
    """Each use gives a new refresh token. Access tokens expire at once, so every new connection renews."""

    def __init__(self):
        super().__init__()
        self.day = 0
        self.issued = {self.key: 0}
        self.redeemed = []

    def handle(self, request):
        token = dict(parse_qsl(request.body.decode()))["refresh_token"]
        refusal = {"error": "invalid_grant", "error_description": f"{token} has expired"}
        require(self.day < self.issued.get(token, -90) + 90, 400, refusal)
        self.redeemed.append(token)
        self.issued[new := f"refresh-{len(self.redeemed)}"] = self.day
        return Answer(200, {"access_token": "access", "expires_in": 1, "refresh_token": new})


class Microsoft:
    def __init__(self, harness, tokens):
        self.harness, self.tokens = harness, tokens
        self.entry = harness.sink.provider(oauth=tokens.oauth(tenant="example"), max_mails_per_connection=1)

    async def days_pass(self, days):
        self.tokens.day += days
        await let_pass(self.harness, f"{days} days")

    async def send(self, pool):
        return await pool.send(Provider.model_validate(self.entry), make_mail())

    async def restart_and_send(self, **variables):
        async with Runtime(self.harness.runtime.environ | variables) as runtime:
            pool = transport_cache(runtime.credentials)
            try:
                return await self.send(pool)
            finally:
                await pool.close()

    async def sends_after_restart(self, **variables):
        return (await self.restart_and_send(**variables)).verdict is Verdict.ACCEPTED


@pytest.fixture
async def microsoft(harness, environ):
    async with AgingTokens() as tokens:
        environ.update(tokens.environ)
        harness.sink.login = ("hello@example.com", "access")
        microsoft = Microsoft(harness, tokens)
        await harness.configure(providers=[microsoft.entry])
        yield microsoft


async def test_a_restart_after_90_days_still_sends(microsoft, harness):
    for _ in range(3):
        assert await microsoft.sends_after_restart()
        await microsoft.days_pass(60)
    assert microsoft.tokens.redeemed == [microsoft.tokens.key, "refresh-1", "refresh-2"]
    ((origin, sealed, _),) = await harness.sql("SELECT * FROM oauth_refresh_token")
    assert b"refresh-" not in sealed and microsoft.tokens.key.encode() not in origin + sealed

    await microsoft.days_pass(30)
    refused = await microsoft.restart_and_send()
    assert (refused.verdict, refused.detail) == (Verdict.ACCOUNT_FAULT, "[secret] has expired")


async def test_dispatchers_that_renew_at_once_leave_a_token_that_works(microsoft, harness):
    for _ in range(2):
        assert all(await asyncio.gather(*(microsoft.sends_after_restart() for _ in range(3))))
        await microsoft.days_pass(80)
    assert await microsoft.sends_after_restart()
    assert await harness.count("oauth_refresh_token") == 1


async def test_a_new_token_in_the_environment_wins_and_old_replicas_do_not_undo_that(microsoft, harness, runtime):
    assert await microsoft.sends_after_restart()
    microsoft.tokens.issued["another"] = 0
    for variables in ({"EMAIL_KEY": "another"}, {}, {"EMAIL_KEY": "another"}):
        assert await microsoft.sends_after_restart(**variables)
    assert microsoft.tokens.redeemed[1:] == ["another", "refresh-1", "refresh-2"]

    await microsoft.days_pass(80)
    assert await microsoft.sends_after_restart(EMAIL_KEY="another")
    await microsoft.days_pass(21)
    assert (await purge(runtime))["refresh_tokens"] == 1
    assert await microsoft.sends_after_restart(EMAIL_KEY="another")


async def test_a_stored_token_is_not_shown_to_another_server(microsoft):
    assert await microsoft.sends_after_restart()
    async with AgingTokens() as other:
        microsoft.entry["oauth"] = other.oauth(tenant="example")
        assert await microsoft.sends_after_restart()
    assert len(other.requests) == 1


async def test_it_outlives_a_rotation_and_a_command_with_the_wrong_key(microsoft, environ):
    await microsoft.days_pass(60)
    assert await microsoft.sends_after_restart()
    assert await microsoft.sends_after_restart(POSTROOM_SECRET_KEYS=generate_key())
    new = generate_key()
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": f"{new},{environ['POSTROOM_SECRET_KEYS']}"}) as rotating:
        await rekey(rotating, local_caller())
    await microsoft.days_pass(60)
    assert await microsoft.sends_after_restart(POSTROOM_SECRET_KEYS=new)


async def test_a_token_whose_key_was_lost_is_replaced_after_a_week(microsoft):
    assert await microsoft.sends_after_restart(POSTROOM_SECRET_KEYS=generate_key())
    for days in (8, 85):
        await microsoft.days_pass(days)
        assert await microsoft.sends_after_restart()


async def test_the_provider_test_uses_and_renews_the_stored_token(microsoft, environ):
    await microsoft.days_pass(60)
    assert await microsoft.sends_after_restart()
    await microsoft.days_pass(60)
    assert (await run_cli(environ, "providers", "test", "relay")).status == 0
    await microsoft.days_pass(60)
    assert await microsoft.sends_after_restart()


async def test_mail_goes_while_the_database_does_not_answer(microsoft, runtime, monkeypatch):
    pool = transport_cache(runtime.credentials)
    await microsoft.days_pass(60)
    await microsoft.send(pool)
    await microsoft.days_pass(60)
    async with runtime.database.transaction() as blocking:
        await blocking.execute(text("LOCK oauth_refresh_token"))
        with monkeypatch.context() as patch:
            patch.setattr(refresh_tokens, "WAIT_SECONDS", 0.05)
            assert (await microsoft.send(pool)).verdict is Verdict.ACCEPTED
    # The stored token has expired by now, and only the process has the one that it could not store.
    await microsoft.days_pass(60)
    assert (await microsoft.send(pool)).verdict is Verdict.ACCEPTED
    await pool.close()
    assert await microsoft.sends_after_restart()


async def test_a_provider_that_sends_nothing_keeps_its_token(microsoft, harness, runtime, broker, serve):
    await serve(dispatcher.serve)
    await until(lambda: harness.count("oauth_refresh_token"))
    await renew_idle_tokens(runtime)
    assert len(microsoft.tokens.redeemed) == 1
    await microsoft.days_pass(80)
    await renew_idle_tokens(runtime)
    await microsoft.days_pass(80)
    assert await microsoft.sends_after_restart()
