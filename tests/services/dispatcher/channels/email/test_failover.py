from tests.support.harness import mail
from tests.support.vendors.json_apis import Postmark, Resend, SendGrid
from tests.support.vendors.mime_apis import Mailgun
from tests.support.vendors.server import Answer
from tests.support.waiting import until

# With a single attempt, a retry that was spent would show as a dead letter.
STRICT = {"POSTROOM_MAX_ATTEMPTS": "1", "POSTROOM_PROBE_SECONDS": "0.2"}


def ids(*vendors):
    return sorted(int(one.headers["X-Postroom-Id"]) for vendor in vendors for one in vendor.delivered)


async def test_500_mails_whose_key_is_revoked_midway_arrive_once_each(start_vendor, start_sending, harness, becomes):
    first, spare = await start_vendor(Postmark), await start_vendor(Mailgun)
    await harness.configure(providers=[first.provider(fallback="mailgun"), spare.provider(default=False)])
    first.script(*[None] * 200)
    first.always = Answer(401, {"ErrorCode": 10, "Message": "Bad token"})
    results = await harness.submit([mail()] * 500)
    await start_sending(**STRICT)

    await until(lambda: len(first.delivered + spare.delivered) >= 500, timeout=60)
    assert ids(first, spare) == [int(result.message_id) for result in results]
    assert len(first.delivered) == 200
    accepted = "SELECT provider, count(*) FROM delivery_attempt WHERE outcome = 'accepted' GROUP BY 1 ORDER BY 1"

    async def recorded():
        return await harness.sql(accepted) == [("mailgun", 300), ("postmark", 200)]

    await until(recorded)
    first.always = None

    async def carried_by_the_first():
        return (await harness.reach(await harness.submit(mail()), "SENT")).provider == "postmark"

    await until(carried_by_the_first)
    await becomes("postmark", "healthy")
    assert await carried_by_the_first()


async def test_401_and_then_202_spends_no_retry(start_vendor, start_sending, harness, becomes):
    vendor = await start_vendor(SendGrid)
    await harness.configure(providers=[vendor.provider(max_connections=2)])
    vendor.always = Answer(401, {"errors": [{"message": f"{vendor.key} may not mail pat@example.com"}]})
    results = await harness.submit([mail()] * 20)
    await start_sending(**STRICT)

    down = await becomes("sendgrid", "unhealthy")
    assert down.last_failure_reason == "401 [secret] may not mail p***@example.com"
    await until(lambda: len(vendor.requests) >= 5)
    vendor.always = None
    for result in results:
        await harness.reach(result, "SENT")
    assert len(vendor.delivered) == 20
    assert (await becomes("sendgrid", "healthy")).last_success_at > down.last_failure_at


async def test_a_fallback_gets_no_mail_that_it_may_not_carry(start_vendor, start_sending, harness, canary, becomes):
    first, spare = await start_vendor(SendGrid), await start_vendor(Postmark)
    providers = [first.provider(fallback="postmark", phi_allowed=True), spare.provider(default=False)]
    await harness.configure(providers=providers, templates=[canary.template])
    first.always = Answer(401)
    await start_sending(**STRICT)
    await harness.reach(await harness.submit(mail()), "SENT")

    *held, free = await harness.submit([canary.command(), mail(**{"from": "a@example.org"}), mail()])
    assert (await harness.reach(free, "SENT")).provider == "postmark"
    assert {one.provider for result in held for one in (await harness.message(result)).attempts} <= {"sendgrid"}

    first.always = None
    assert [(await harness.reach(result, "SENT")).provider for result in held] == ["sendgrid"] * 2
    assert len(spare.delivered) == 2


async def test_a_from_that_the_vendor_refuses_holds_up_no_other_mail(start_vendor, start_sending, harness, becomes):
    vendor = await start_vendor(Resend)
    await harness.configure(providers=[vendor.provider()])
    vendor.always = Answer(403, {"name": "validation_error", "message": "The exmaple.com domain is not verified."})
    await start_sending(POSTROOM_MAX_ATTEMPTS="12")

    stray = await harness.reach(await harness.submit(mail(**{"from": "a@exmaple.com"})), "DEAD_LETTER")
    assert "not verified" in stray.attempts[-1].error
    assert (await becomes("resend", "failing")).unhealthy_since is None
