import signal
from contextlib import AsyncExitStack, closing
from dataclasses import replace

import httpx

from postroom_cli.stack.ports import free_port
from tests.support.api import Api
from tests.support.hooks import Post
from tests.support.listener import Sender
from tests.support.mail_posts import MailgunPoster, PostmarkPoster, with_login
from tests.support.received import attempted, dsn, letter, process_inbox, token_address
from tests.support.waiting import until

SUPPORT, WRITER = "support@in.example.com", "writer7q@example.com"
WAYS = 3


def planted(secret, to):
    """A mail with the secret in everything but the address in From."""
    named = ("Subject", "Organization", "Date", "Authentication_Results")
    return letter(
        secret,
        sender=f"{secret} <{WRITER}>",
        to=f"{secret} <{to}>",
        html=f'<p onclick="{secret}">{secret}<img src="https://{secret}.example.com/"></p>',
        files=[(f"{secret}.txt", secret.encode())],
        Cc=f"{secret}@example.com",
        Message_ID=f"<{secret}@example.com>",
        References=f"<{secret}-1@example.com>",
        **dict.fromkeys(named, secret),
    )


async def mails(harness, canary, way):
    """Yields each mail with its recipient and with the status that it must get. A bounce leaves none."""
    secret, runtime = canary.value, harness.runtime
    yield planted(secret, SUPPORT), SUPPORT, "ROUTED"
    replies = token_address(runtime, "reply", await attempted(harness, to=WRITER))
    yield planted(secret, replies), replies, "ROUTED"
    yield b"Auto-Submitted: auto-replied\r\n" + planted(secret, replies), replies, "REJECTED"
    yield f"Subject: {secret * 3000}\r\n\r\n{secret}\r\n".encode(), SUPPORT, "UNMATCHED"
    broken = f"Content-Type: text/{secret}; charset={secret}\r\nContent-Transfer-Encoding: {secret}\r\n"
    yield f"From: <{secret}\r\nTo: {SUPPORT}\r\n{broken}\r\n{secret}\r\n".encode(), SUPPORT, "UNMATCHED"

    def bounce(address, to):
        report = dsn(address, reply=f"550 5.1.1 no such user for Your result: {secret}", to=to)
        return report.replace(b"Subject: Hello", f"Subject: {secret}\r\n\r\n{secret}".encode())

    yield bounce(f"{secret}@example.com", SUPPORT), SUPPORT, "REJECTED"
    classified = canary.command(subject=None, text=None)
    for kind, fields in {"phi": classified, "plain": {"subject": f"Your result: {secret}"}}.items():
        address = f"{kind}{way}@example.com"
        bounces = token_address(runtime, "bounce", await attempted(harness, **fields | {"to": address}), 0)
        yield bounce(address, bounces), bounces, None
    # This one returns the body without its headers, so nothing tells it from the notice.
    bounces = token_address(runtime, "bounce", await attempted(harness, to=f"free{way}@example.com", text=secret), 0)
    notice = f"Your message to free{way}@example.com could not be delivered.\n550 5.1.1 User unknown\n\n{secret}"
    yield letter(notice, sender="mailer-daemon@example.com", to=bounces, Subject="failure notice"), bounces, None


async def test_received_mail_shows_only_where_its_content_is_read(
    canary, harness, sink, broker, mailbox, start_service, environ, operator
):
    secret, postmark, mailgun = canary.value, PostmarkPoster(), MailgunPoster()
    postmark.secret, mailgun.secret = f"postmark:{secret}", secret
    environ |= {postmark.variable: postmark.secret, mailgun.variable: secret, "EMAIL_WRONG": secret}
    await harness.configure(
        providers=[sink.provider(phi_allowed=True)],
        templates=[canary.template],
        endpoints=[{"name": "bus"}],
        inbound=[
            postmark.source(),
            mailgun.source(),
            mailbox.entry(),
            mailbox.entry(name="locked", folder="Other", secret_env="EMAIL_WRONG"),
        ],
        inbound_routes=[{"name": "support", "to": SUPPORT, "producer": "shop"}],
    )
    ports = {role: free_port() for role in ("INBOUND", "WEBHOOKS", "API")}
    variables = {f"POSTROOM_{role}_PORT": str(port) for role, port in ports.items()}
    roles = ("inbound", "webhooks", "inbox-processor", "api")
    process = await start_service(*roles, POSTROOM_LOG_LEVEL="debug", **variables)
    canary.watch(process.output)
    expected = []

    line = await Sender.connect(ports["INBOUND"])
    with closing(line.writer):
        canary.watch(await line.say(f"EHLO {secret}.example.com"))
        async for raw, to, status in mails(harness, canary, "smtp"):
            assert canary.watch(await line.send(raw, to, sender=f"{secret}@example.com")).startswith("250")
            expected.append(status)
        wrong = (f"AUTH PLAIN {secret}", secret, f"VRFY {secret}", f"MAIL FROM:<{secret}> {secret}={secret}")
        for command in (*wrong, "MAIL FROM:<>", f"RCPT TO:<{secret}@example.com>", f"RCPT TO:{secret}>"):
            canary.watch(await line.say(command))

    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{ports['WEBHOOKS']}", trust_env=False) as hooks:

        async def post(kind, post):
            answer = await hooks.post(f"/hooks/inbound/{kind}/{kind}", content=post.body, headers=post.headers)
            return canary.watch(answer).status_code

        async for raw, to, status in mails(harness, canary, "hook"):
            poster = (postmark, mailgun)[len(expected) % 2]
            assert await post(poster.kind, poster.mail(raw, [to], Subject=secret, sender=f"{secret}@x.example")) == 200
            expected.append(status)
        good = postmark.mail(planted(secret, SUPPORT), [SUPPORT])
        assert await post("postmark", with_login(good, f"{secret}:{secret}")) == 401
        assert await post("postmark", replace(good, body=good.body[:-9])) >= 400
        assert await post("mailgun", Post(secret.encode(), {"Content-Type": secret})) >= 400
        assert await post(secret, good) == 404

    async for raw, _, status in mails(harness, canary, "imap"):
        mailbox.add(raw)
        expected.append(status)

    async def all_are_read():
        read = await harness.count("delivery WHERE channel = 'webhook_inbox' AND state = 'SENT'")
        return read == len(expected) and process.events("imap_poll_failed")

    await until(all_are_read, timeout=60)
    statuses = [status for (status,) in await harness.sql("SELECT status FROM inbound_message ORDER BY id")]
    assert statuses == list(filter(None, expected))
    assert await harness.count("suppression WHERE reason = 'HARD_BOUNCE'") == 3 * WAYS

    async with AsyncExitStack() as stack:
        await read_through_api(canary, Api(harness.runtime, ports["API"], stack), await operator("admin"))
    metrics = canary.watch(await process.get("/metrics"))
    assert await process.end(signal.SIGTERM) == 0
    events = str(await harness.sql("SELECT body FROM status_event"))
    assert "email.received" in events and "email.bounced" in events
    audited = str(await harness.sql("TABLE audit_entry"))
    assert WRITER not in events + audited + metrics.text + str(process.output) + canary.log.getvalue()
    assert await canary.sightings() == []


async def test_lmtp_and_the_other_vendors_show_nothing_either(canary, harness, start_listener, inbound_hooks):
    """These run in this process, where SNS has a stand-in."""
    secret, kinds = canary.value, ("ses", "sendgrid", "resend")
    await inbound_hooks.configure([{"name": "support", "to": SUPPORT}])
    line = await (await start_listener(protocol="lmtp")).connect()
    assert canary.watch(await line.send(planted(secret, SUPPORT), sender=f"{secret}@example.com")).startswith("250")
    for kind in kinds:
        good = inbound_hooks.posters[kind].mail(planted(secret, SUPPORT), [SUPPORT])
        for body, is_taken in ((good.body, True), (good.body[:-9] + secret.encode(), False)):
            answer = await inbound_hooks.http.post(f"/hooks/inbound/{kind}/{kind}", content=body, headers=good.headers)
            assert canary.watch(answer).is_success is is_taken, kind
    await process_inbox(harness)
    assert await harness.count("inbound_message WHERE status = 'ROUTED'") == 1 + len(kinds)
    assert canary.log.getvalue() and WRITER not in canary.log.getvalue()
    assert await canary.sightings() == []


async def read_through_api(canary, api, console):
    admin, shop, other = (
        await api.client("admin", name="ada"),
        await api.client("send"),
        await api.client("send", name="x"),
    )
    secret, listed = canary.value, canary.watch(await admin.get("/inbound")).json()["items"]
    routed, _, rejected, unreadable, broken, *_ = (f"/inbound/{one['id']}" for one in reversed(listed))
    for part in ("body", "raw", "attachments/0"):
        assert canary.shows_in(await shop.get(f"{routed}/{part}"))
        assert canary.watch(await shop.get(f"{rejected}/{part}")).status_code == 404
        assert canary.watch(await other.get(f"{routed}/{part}")).status_code == 404
    for path, status in ((f"{unreadable}/body", 409), (f"{routed}/attachments/9", 404), (f"/inbound/{secret}", 404)):
        assert canary.watch(await admin.get(path)).status_code == status
    assert canary.watch((await admin.get(f"{broken}/body")).json()["problems"])
    for name in ("sender", "status", "route"):
        canary.watch(await admin.get("/inbound", params={name: secret}))
    canary.watch(await admin.post(f"{broken}/route", json={"route": secret}))
    assert canary.watch(await admin.post(f"{broken}/route", json={"route": "support"})).is_success
    # An answer takes its subject and its threading headers from the mail.
    answer = canary.watch(await shop.post("/emails", json={"in_reply_to": listed[-1]["id"], "text": "Thank you."}))
    assert answer.is_success
    canary.watch(await admin.post("/people/erase", json={"addresses": [WRITER], "dry_run": True}))
    paths = "inbound/sources inbound/routes webhook-inbox audit suppressions refusals readiness"
    for path in (routed[1:], f"emails/{answer.json()['message_id']}", *paths.split()):
        assert canary.watch(await admin.get(f"/{path}")).status_code == 200, path
    pages = [f"/received/{one['id']}" for one in listed[-6:]]
    for path in ("/received", "/received/sources", f"/messages/{listed[-2]['message_id']}", *pages):
        assert canary.watch(await console.http.get(path)).status_code == 200, path
