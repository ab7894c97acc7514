"""A real Postfix accepts a mail and bounces it into a real Dovecot's mailbox, which Postroom polls."""

from postroom_inbound.imap import service as imap
from postroom_inbox_processor import service as inbox_processor
from tests.support.dovecot import Mailbox
from tests.support.harness import mail
from tests.support.postfix import postfix
from tests.support.received import dsn, letter
from tests.support.waiting import until


async def test_a_bounce_is_found_by_its_address_or_by_the_signed_header_alone(
    harness, dovecot, environ, start_sending, serve
):
    # The bounce domain's mail goes to bounce@, and the other provider sends as its own mailbox.
    bounces, own = Mailbox(dovecot, environ, "bounce@in.example.com"), Mailbox(dovecot, environ)
    forged = dsn("alive@example.org", to=own.user)
    own.add(forged, letter("I am away.", sender="alive@example.org", to=own.user, Auto_Submitted="auto-replied"))
    gone = {"by-address": "gone1@example.org", "by-header": "gone2@example.org"}
    async with postfix(unknown=gone.values(), lmtp={"in.example.com": dovecot.lmtp_port}) as port:
        providers = [
            harness.sink.provider(name="by-address", port=port, bounce_domain="in.example.com"),
            harness.sink.provider(
                name="by-header", port=port, default=False, from_address=own.user, bounce_mailbox="own"
            ),
        ]
        await harness.configure(providers=providers, inbound=[bounces.entry(name="bounces"), own.entry(name="own")])
        await start_sending()
        await serve(inbox_processor.serve)
        await serve(imap.serve)
        sent = [await harness.submit(mail(to=address, provider=name)) for name, address in gone.items()]
        for one in sent:
            await harness.reach(one, "BOUNCED")

    assert (len(bounces.flags()), len(own.flags())) == (1, 3)
    await until(lambda: harness.sql("SELECT 1 FROM inbound_message WHERE status = 'REJECTED' HAVING count(*) = 2"))
    assert await harness.sql("SELECT address_key FROM suppression ORDER BY 1") == [(one,) for one in gone.values()]
    again = [await harness.submit(mail(to=address)) for address in (*gone.values(), "alive@example.org")]
    assert [one.status for one in again] == ["SUPPRESSED", "SUPPRESSED", "QUEUED"]
