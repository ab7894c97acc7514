import asyncio

import pytest

from postroom_cli.operator import local_caller
from postroom_core.access import producer_quota
from postroom_core.access.producer_state import producer_state
from postroom_core.admin import messages, producers
from postroom_core.email.intake import EmailHandler
from postroom_core.intake.intake import Intake
from postroom_dispatcher.jobs.producer_quotas import QuotaRelease
from tests.support.engine import find_due, pass_time
from tests.support.harness import ask, mail, publish
from tests.support.waiting import until


@pytest.fixture
async def limited(harness):
    """Its intake is the broker's, and every producer may send two mails a minute."""
    await harness.configure(producers=[{"name": "*", "max_per_minute": 2}])
    harness.intake = Intake(harness.runtime, EmailHandler(harness.runtime), delays_over_quota=True)
    return harness


async def due_after_release(harness, results):
    """The places of those that are due, once several dispatchers have looked."""
    await asyncio.gather(*(QuotaRelease(harness.runtime).run_once() for _ in range(3)))
    due = {str(one.id) for one in await find_due(harness.runtime)}
    return [at for at, result in enumerate(results) if result.message_id in due]


async def test_a_broker_command_over_the_quota_is_stored_and_goes_later(limited, broker, start_sending, sink):
    await start_sending()
    for _ in range(2):
        await publish(broker, mail())
    await until(lambda: len(sink.received) == 2)
    answer = await ask(broker, mail())
    assert (answer["status"], [reason["code"] for reason in answer["reasons"]]) == ("QUEUED", ["quota_delayed"])
    assert await limited.count("delivery WHERE due_at > now() + interval '1 day'") == 1
    await pass_time(limited.runtime, 64)
    await until(lambda: len(sink.received) == 3)


async def test_what_waits_goes_at_the_quotas_pace_with_security_mail_first(limited):
    results = await limited.submit([mail()] * 5 + [mail(category="SECURITY")])
    results.append(await limited.submit(mail(), "another"))
    assert await due_after_release(limited, results) == [0, 1, 6]
    assert [(await limited.message(one)).over_quota for one in results[1:3]] == [False, True]
    async with limited.runtime.database.autocommit() as connection:
        state = await producer_state(connection, "default")
    assert (state.waiting, state.over_quota) == (6, 4)

    await pass_time(limited.runtime, 64)
    results.append(await limited.submit(mail()))
    assert await due_after_release(limited, results) == [0, 1, 2, 5, 6]
    await pass_time(limited.runtime, 64)
    assert await due_after_release(limited, results) == [0, 1, 2, 3, 4, 5, 6]


async def test_an_operator_can_cancel_hurry_pause_or_lift_what_waits(limited):
    runtime, operator = limited.runtime, local_caller()
    results = await limited.submit([mail()] * 8 + [mail(send_after="2099-01-01T00:00:00Z")])
    await messages.cancel(runtime, operator, int(results[2].message_id))
    await messages.send_now(runtime, operator, int(results[7].message_id))
    await producers.pause(runtime, operator, "default")
    await pass_time(runtime, 64)
    assert await due_after_release(limited, results) == [0, 1, 7]
    await producers.resume(runtime, operator, "default")
    assert await due_after_release(limited, results) == [0, 1, 3, 4, 7]
    await limited.configure(producers=[])
    assert await due_after_release(limited, results) == [0, 1, 3, 4, 5, 6, 7]
    scheduled = await limited.message(results[8])
    assert (scheduled.over_quota, scheduled.next_attempt_at.year) == (False, 2098)


async def test_past_the_bound_a_command_is_refused_on_record(limited, monkeypatch):
    monkeypatch.setattr(producer_quota, "MAX_DELAYED", 2)
    commands = [mail(idempotency_key=str(number)) for number in range(5)]
    results = await limited.submit(commands[:3]) + await limited.submit(commands[2:])
    assert [one.status for one in results] == ["QUEUED"] * 3 + ["DUPLICATE", "QUEUED", "REFUSED"]
    assert (results[-1].reasons[0].code, await limited.count("command_refusal")) == ("quota_exceeded", 1)

    (reset,) = await limited.submit([mail(category="SECURITY")])
    assert (reset.status, reset.reasons[0].code) == ("QUEUED", "quota_delayed")
    assert [one.status for one in await limited.submit([mail(category="SECURITY")] * 2)] == ["QUEUED", "REFUSED"]
