"""What a received mail is, and what it says about each recipient. All of these mails are made up."""

import base64
import json
import quopri
import random

import pytest

from postroom_core.mime.bounces import bounce_evidence, classify_bounce
from postroom_core.mime.reports.reader import read_report
from tests.support.received import dsn, letter

TOKEN = "abcdefghijklmnopqrstuvwxyz234567"
DAEMON = "From: Mail Delivery System <MAILER-DAEMON@mx.example.net>\nTo: hello@example.com\nSubject: Notice\n"
HEADERS = (
    "DKIM-Signature: v=1; h=From:X-Postroom-Bounce:Subject;\n b=abc\nFrom: hello@example.com\nTo: pat@example.org\n"
    f"Subject: No such user\nX-Postroom-Bounce:\n {TOKEN}\n"
)
RETURNED = f"{HEADERS}\nkim@example.org: 550 5.1.1 user unknown\nX-Postroom-Bounce: {'b' * 32}\n"
FAILED = "Final-Recipient: rfc822; pat@example.org\nAction: failed\n"
DEAD = [("pat@example.org", "bounce", "5.1.1", True)]


def plain(text, head=DAEMON):
    return f"{head}\n{text}".encode()


def multipart(*parts, head=DAEMON, subtype="report"):
    """Each part is its Content-Type, with any further headers, and its body."""
    body = "".join(f"--edge\nContent-Type: {kind}\n\n{text}\n" for kind, text in parts)
    return plain(f"{body}--edge--\n", f"{head}Content-Type: multipart/{subtype}; boundary=edge\n")


def report(fields, notice="A report.", **options):
    return multipart(
        ("text/plain", notice), ("message/delivery-status", fields), ("message/rfc822", RETURNED), **options
    )


def encoded(kind, text, encoding="base64"):
    encode = base64.encodebytes if encoding == "base64" else quopri.encodestring
    return f"{kind}\nContent-Transfer-Encoding: {encoding}", encode(text.encode()).decode()


def read(raw):
    found = read_report(raw)
    assert read_report(raw.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")) == found
    for one in found.recipients:
        stored = bounce_evidence(one.reply, private=False, subject="No such user")
        assert one.status in one.reply and classify_bounce("", stored) is classify_bounce("", one.reply)
    return [(one.address, one.action, one.status, one.hard) for one in found.recipients]


UNKNOWN = f"{FAILED}Status: 5.1.1\nDiagnostic-Code: smtp; 550 5.1.1 Nobody here\n"


@pytest.mark.parametrize(
    "raw",
    [
        report(UNKNOWN),
        report(UNKNOWN, head="From: gateway@example.net\nSubject: Hello\n"),
        report(f"{FAILED}Status: 5.0.0 (permanent failure)\nDiagnostic-Code: smtp; 550-Sorry.\n550 5.1.1 Nobody"),
        report("  action: Failure\n  final-recipient: RFC822; <@relay.example:pat@EXAMPLE.org>\n  status: 5.1.1"),
        report("Original-Recipient: <pat@example.org>\n\nAction: failed\n\nStatus: 5.1.1"),
        report(f"{FAILED}Status: 5.0.0", "pat@example.org: 550 5.1.1 Nobody here"),
        report("", "Not delivered:\n\n<pat@example.org>: 550 5.1.1 Nobody here"),
        report("Final-Recipient: rfc822; |/bin/sort\nAction: failed\nStatus: 5.1.1", "Failed:\n pat@example.org"),
        report(UNKNOWN).replace(b"boundary=edge", b"boundary=other"),
        report(UNKNOWN).replace(b"edge\nContent-Type: message/rfc822", b"other\nContent-Type: message/rfc822"),
        report(UNKNOWN).replace(b"Content-Type: multipart/report; boundary=edge\n", b""),
        multipart(encoded("message/global-delivery-status", UNKNOWN), encoded("message/global-headers", HEADERS)),
        multipart(
            encoded("message/delivery-status", UNKNOWN, "quoted-printable"),
            encoded("message/rfc822", RETURNED, "quoted-printable"),
        ),
        multipart(("text/plain", "Sorry."), ("text/plain", UNKNOWN), ("text/plain", RETURNED), subtype="mixed"),
        plain(f"Delivery failed.\n\nReporting-MTA: dns; mx.example.net\n\n{UNKNOWN}\n{RETURNED}"),
    ],
)
def test_a_status_notification_is_read_however_it_is_written(raw):
    assert read(raw) == DEAD
    assert read_report(raw).quoted_tokens == (TOKEN,)


@pytest.mark.parametrize("between", ["\n", ""])
def test_each_recipient_has_its_own_action_and_words(between):
    groups = [
        "Final-Recipient: rfc822; ana@example.org\nAction: delayed\nStatus: 4.2.2\nDiagnostic-Code: smtp; 452 Full\n",
        f"Original-Recipient: rfc822; old@example.com\n{UNKNOWN}",
        "Final-Recipient: utf-8; zo\\x{EB}@example.org\nAction: delivered\nStatus: 2.0.0\n",
        "Final-Recipient: rfc822; a+b@example.org\nOriginal-Recipient: rfc822; A+2Bb@example.org\nAction: failed\n",
    ]
    found = read_report(report(between.join(groups)))
    assert found.kind == "bounce"
    assert [(one.address, one.forwarded_to, one.action, one.reply) for one in found.recipients] == [
        ("ana@example.org", None, "delay", "4.2.2 452 Full"),
        ("old@example.com", "pat@example.org", "bounce", "550 5.1.1 Nobody here"),
        ("zoë@example.org", None, "delivery", "2.0.0"),
        ("a+b@example.org", None, "bounce", ""),
    ]


@pytest.mark.parametrize(
    ("fields", "notice"),
    [
        ("Status: 5.1.1\nDiagnostic-Code: smtp; 550 5.7.1 Not from you", ""),
        ("Status: 5.2.2\nDiagnostic-Code: smtp; 550 5.1.1 Refused", ""),
        ("Status: 5.2.1 (mailbox disabled)\nDiagnostic-Code: smtp; 550 5.2.1 Slow down", ""),
        ("Status: 5.0.0\nDiagnostic-Code: smtp; 550 Refused", "pat@example.org: address not found"),
        ("Status: 5.0.0\nDiagnostic-Code: smtp; 550 No such user", "pat@example.org\n error after MAIL FROM:<a@b.c>"),
        ("Status: 5.0.0\nDiagnostic-Code: smtp; 550 User unknown", "pat@example.org: (in reply to end of\n DATA)"),
        ("Status: 5.0.0", "Your message\n Subject: user unknown\nwas not delivered to pat@example.org"),
        ("Status: 5.0.0", "pat@example.org did not get your mail 'No such user'."),
        ("Status: 5.1.1\nDiagnostic-Code: smtp; 550 User unknown", "Your mail was rejected: not enough disk space"),
        ("Status: 5.1.1\nDiagnostic-Code: smtp; 550 5.1.1 <Hello@example.com>: User unknown", ""),
        ("Status: 5.0.0", "pat@example.org: 192.0.2.1 failed on DATA command. It said: 550 User unknown"),
        ("Status: 5.0.0", "pat@example.org: the server did not like our DATA: 550 User unknown"),
        ("Status: 5.0.0", "pat@example.org: error from remote server for TEXT command: 550 User unknown"),
        (
            "Status: 5.0.0",
            "pat@example.org\n>>> MAIL From:<a@b.example>\n>>> RCPT To:<pat@example.org>\n550 No such user",
        ),
        ("Status: 5.0.0\nDiagnostic-Code: smtp; 550 IP address not recognized", ""),
    ],
)
def test_a_live_address_is_not_called_dead(fields, notice):
    ((address, action, _, hard),) = read(report(FAILED + fields, notice))
    assert (address, action, hard) == ("pat@example.org", "bounce", False)


TWO_FAILURES = {
    "address over its reason": "I gave up.\n\n<pat@example.org>:\nRemote host said: 550 5.1.1 Nobody\n\n"
    "<kim@example.org>:\nRemote host said: 552 5.2.2 Full\n\n--- Below this line is a copy of the message.\n\n",
    "indented reasons": "Mail sent by\n\n <app@example.com>\n\nwas not delivered:\n\n  pat@example.org\n"
    "    550 5.1.1 Nobody, ask\n    help@example.org\n  kim@example.org\n    552 5.2.2 Full\n\n",
    "one line each": "pat@example.org: 550 5.1.1 Nobody\nkim@example.org: 552 5.2.2 Full\n\nPlease contact\n"
    "it@example.net\n",
    "a transcript": "--- Fatal errors ---\n<pat@example.org>\n<kim@example.org>\n\n>>> RCPT To:<pat@example.org>\n"
    "<<< 550 5.1.1 Nobody\n>>> RCPT To:<kim@example.org>\n<<< 552 5.2.2 Full\n\n",
    "labels": "Not delivered.\n From: app@example.com\n To: all@example.org\n Subject: Hi\n\n"
    " Recipient address: pat@example.org\n"
    " Reason: 550 5.1.1 Nobody\n Recipient address: kim@example.org\n Reason: 552 5.2.2 Full\n\n",
    "advice first": "pat@example.org\nPerhaps it is spam, or the mailbox is full.\n\n"
    "Generating server: mx.example.org\n\n"
    "pat@example.org\nRemote Server returned '550 5.1.1 Nobody'\n\nkim@example.org\n#552 5.2.2 Full ##\n\n",
    "another language": "Fehler bei: pat@example.org (550 5.1.1 Nein)\n"
    "Fehler bei: kim@example.org (552 5.2.2 Nein)\n\n",
}


@pytest.mark.parametrize("layout", TWO_FAILURES)
def test_a_notice_is_divided_among_its_recipients(layout):
    raw = plain(TWO_FAILURES[layout] + RETURNED)
    assert read(raw) == [*DEAD, ("kim@example.org", "bounce", "5.2.2", False)]
    assert read_report(raw).quoted_tokens == (TOKEN,)


NOTICE = "Could not deliver to pat@example.org.\n\n"


@pytest.mark.parametrize(
    "raw",
    [
        plain(NOTICE + RETURNED),
        plain(NOTICE + "".join(f"> {line}\n" for line in RETURNED.splitlines())),
        plain(NOTICE + "".join(f"   {line}\n" for line in RETURNED.splitlines())),
        plain(f"{NOTICE}Ihre Nachricht:\n\n{RETURNED[RETURNED.index('From: h') :]}"),
        plain(NOTICE + RETURNED.replace(TOKEN, f"{TOKEN[:9]}=\n{TOKEN[9:]}")),
        multipart(encoded("text/html", f"<style>p {{}}</style><p>{NOTICE}</p>" + RETURNED.replace("\n", "<br>"))),
        multipart(("text/plain", NOTICE), encoded("application/octet-stream; name=mail.eml", RETURNED)),
        multipart(("text/plain", NOTICE), ("message/rfc822\nContent-Transfer-Encoding: base64", RETURNED)),
        multipart(("text/plain", NOTICE), ("text/rfc822-headers", HEADERS), ("text/plain", "550 5.1.1 user unknown")),
        multipart(("text/plain", "Delivery failed."), ("message/rfc822", RETURNED)),
    ],
)
def test_the_returned_mail_gives_its_token_and_none_of_its_words(raw):
    assert read(raw) == [("pat@example.org", "bounce", "", False)]
    assert read_report(raw).quoted_tokens == (TOKEN,)


def test_other_forms_of_notice():
    listed = plain(
        "Здравствуйте, hello@example.com.", f"{DAEMON}X-Failed-Recipients: pat@example.org,\n k@example.org\n"
    )
    assert [one[0] for one in read(listed)] == ["pat@example.org", "k@example.org"]

    japanese = plain("", f"{DAEMON}Content-Type: text/plain; charset=iso-2022-jp\n")
    japanese += "pat@example.org\nユーザーが存在しません".encode("iso-2022-jp")
    assert read(japanese) == [("pat@example.org", "bounce", "", True)]

    gateway = "From: postmaster@example.net\nSubject: Undeliverable mail\n"
    assert read(plain("Unknown user: pat@example.org", gateway)) == [("pat@example.org", "bounce", "", True)]

    carrier = plain("Could not be delivered to: <pat@example.org>\n550 5.1.1", "From: no-reply@example.net\n")
    assert (read_report(carrier).kind, read_report(carrier, null_sender=True).kind) == ("mail", "bounce")

    (alias,) = read_report(plain("  pat@example.org\n    (generated from old@example.com)\n    550 5.1.1")).recipients
    assert (alias.address, alias.forwarded_to) == ("old@example.com", "pat@example.org")

    nameless = read_report(plain(f"550 5.1.1 Nobody\n\n{RETURNED.replace('To: pat', 'To: a@example.org, pat')}"))
    assert (nameless.kind, nameless.recipients, nameless.reply) == ("bounce", (), "550 5.1.1 Nobody")

    warning = plain("This is only a warning. Not yet delivered:\n\n  pat@example.org\n    550 5.1.1 Nobody")
    assert read(warning) == [("pat@example.org", "delay", "5.1.1", False)]
    assert read_report(plain(f"Your mail was delivered to pat@example.org.\n\n{HEADERS}")).kind == "delivery"


@pytest.mark.parametrize(
    "words",
    [
        "--> MAIL From:<hello@example.com>\n<-- 250 Sender ok\n--> RCPT To:<pat@example.org>\n<-- 550 User unknown",
        "550 No such user\n  MAIL FROM: hello@example.com\n  RCPT TO: pat@example.org",
        "550 The recipient could not be found",
        "550 Recipient is invalid",
        "551 User has moved",
        "all relevant MX records point to non-existent hosts",
    ],
)
def test_other_ways_to_say_that_an_address_is_dead(words):
    assert read(plain(f"Not delivered:\n\npat@example.org\n{words}")) == [("pat@example.org", "bounce", "", True)]


def test_notices_from_unusual_senders():
    for sender, subject in [
        ("postmaster@example.net", "Your message couldn't be delivered"),
        ("postmaster@example.net", "来自example.net的退信"),
        ("no-reply@example.net", "メールエラー通知"),
        ("MDaemon@example.net", "A notice"),
        ("mailer-daemon@example.net", "Warning: a message failed"),
    ]:
        text = f"This is a permanent error.\n\npat@example.org: 550 5.1.1 Nobody\n\n{RETURNED}"
        assert read(plain(text, f"From: {sender}\nSubject: {subject}\n")) == DEAD


def test_a_delay_is_not_taken_for_a_dead_domain():
    for subject, words in [
        ("Notice", "The server will try again for 5 days."),
        ("Notice", "Further delivery attempts will be made."),
        ("Notice", "This is not a permanent error, and it will be retried."),
        ("Zustellung verzögert: Hallo", ""),
    ]:
        raw = plain(f"pat@example.org: Host not found\n\n{words}", DAEMON.replace("Notice", subject))
        assert read(raw) == [("pat@example.org", "delay", "", False)]
    given_up = plain("pat@example.org: 550 5.1.1 Nobody\n\nNo further attempts will be made.")
    assert read(given_up) == DEAD


def test_feedback_reports():
    def feedback(kind):
        fields = f"Feedback-Type: {kind}\nOriginal-Rcpt-To: <kim@example.org>"
        head = "From: loop@example.net\nSubject: FW: Hello\n"
        return read_report(multipart(("message/feedback-report", fields), ("message/rfc822", RETURNED), head=head))

    for kind in ("abuse", "Fraud", "opt-out"):
        found = feedback(kind)
        assert (found.kind, found.recipients[0].address, found.quoted_tokens) == (
            "complaint",
            "kim@example.org",
            (TOKEN,),
        )
    assert {(one.kind, one.recipients) for one in map(feedback, ("not-spam", "auth-failure"))} == {("auto_reply", ())}

    returned = ("message/rfc822", f"X-HmXmrOriginalRecipient: kim@example.org\n{RETURNED}")
    head = "From: staff@hotmail.com\nSubject: complaint about message from 192.0.2.1\n"
    assert read(multipart(returned, head=head, subtype="mixed")) == [("kim@example.org", "complaint", "", False)]


def test_receipts():
    def receipt(text, disposition):
        fields = f"Final-Recipient: rfc822; pat@example.org\nDisposition: {disposition}"
        return multipart(
            ("text/plain", text), ("message/disposition-notification", fields), head="From: a@example.org\n"
        )

    opened = read_report(receipt("It was opened.", "manual-action/MDN-sent-manually; displayed"))
    assert (opened.kind, opened.recipients) == ("delivery", ())
    refused = receipt("Rejected: no such user", "automatic-action/MDN-sent-automatically; deleted")
    assert read(refused) == [("pat@example.org", "bounce", "", False)]


def test_an_ses_notification_that_sns_mailed():
    event = {
        "notificationType": "Bounce",
        "bounce": {"bouncedRecipients": [{"emailAddress": "pat@example.org", "status": "5.1.1"}]},
        "mail": {"headers": [{"name": "X-Postroom-Bounce", "value": TOKEN}]},
    }
    head = "From: no-reply@sns.amazonaws.com\n"
    for body in (event, {"Message": json.dumps(event)}):
        raw = plain(f"{json.dumps(body)}\n\n--\nA footer.", head)
        assert (read(raw), read_report(raw).quoted_tokens) == (DEAD, (TOKEN,))
    for body in ("[" * 5000, "1", '{"notificationType": "Bounce", "bounce": []}', "Confirm the subscription."):
        assert read_report(plain(body, head)).kind == "auto_reply"


def test_what_a_person_wrote_stays_mail():
    bounce = dsn(token=TOKEN).decode()
    pasted = "pat@example.org: 550 5.1.1 User unknown. The message could not be delivered."
    person, postmaster = "From: kim@example.org\nSubject: Undeliverable mail\n", "postmaster@example.org"
    feedback = ("message/feedback-report", "Feedback-Type: abuse")
    mails = [
        letter(pasted, Subject="Undeliverable: your invoice"),
        letter(bounce, Subject="Delivery Status Notification"),
        letter("See the file.", files=[("bounce.eml", bounce.encode())]),
        multipart(("text/plain", "Why?"), ("message/rfc822", bounce), head=person, subtype="mixed"),
        report(UNKNOWN, head=person, subtype="mixed"),
        report(UNKNOWN, head="From: kim@example.org\nSubject: Fwd: Returned mail\n"),
        multipart(feedback, head=person, subtype="mixed"),
        letter(f"Hello,\n\n{pasted}", sender=postmaster, Subject="Undeliverable mail from your servers"),
        letter(f"We keep seeing this:\n\n{pasted}\n\n{HEADERS}", sender=postmaster, Subject="Delivery failures"),
        letter(pasted, sender=postmaster, Subject="Re: Undeliverable"),
        letter(f"Please look at this.\n\n{bounce}", sender=postmaster, Subject="Your list"),
        letter("I am back on Monday.", Subject="Out of office: a question"),
        letter(pasted, sender="Mailer-Daemon fan <not-mailer-daemon@example.org>"),
        letter(Auto_Submitted="no", Precedence="bulk"),
        letter(X_Auto_Response_Suppress="All", X_MS_Exchange_Inbox_Rules_Loop="kim@example.org"),
        letter(Precedence="list", List_Id="<support.example.com>", List_Post="<mailto:support@example.com>"),
        letter(f"{pasted} Please check.", sender="System Administrator <it@example.org>", Subject="Delivery problem"),
        letter(f"Guten Tag,\n\n{pasted}", sender=postmaster, Subject="Unzustellbare Rechnungen"),
        letter("Parcel 12 could not be delivered.", sender=postmaster, Subject="Undeliverable package"),
        letter("Error on the invoice. Total: 550 EUR", sender=postmaster, Subject="Re: Your order"),
        letter(pasted, sender="Mail Delivery System Sales <sales@example.org>"),
        letter("I am not a member. How do I join?", sender="kim-admin@example.org", List_Id="<a>", List_Post="<b>"),
        letter(Subject="Auto: my claim", X_Auto_Response_Suppress="OOF"),
        letter(Subject="Abwesenheit meines Sohnes", X_Auto_Response_Suppress="OOF"),
        letter(Subject="Out of office delivery address", X_MS_Exchange_Inbox_Rules_Loop="kim@example.org"),
        letter(List_Unsubscribe="<https://example.org/leave>", In_Reply_To="<1@example.com>"),
        letter(
            f"{pasted}\n\n{HEADERS}", sender="noreply@example.com", Subject="Delivery failed", Reply_To="k@a.example"
        ),
        report(UNKNOWN, "Why?", head="From: kim@example.org\nSubject: Re: Returned mail\n"),
        multipart(feedback, head="From: jeffblake@example.org\n", subtype="mixed"),
        multipart(("text/plain", "Hi, what is this?"), feedback, head="From: abuse@example.org\n", subtype="mixed"),
        letter("--a\nContent-Type: text/plain\n" * 2000),
    ]
    assert [number for number, raw in enumerate(mails) if read_report(raw).kind != "mail"] == []


def test_automatic_mail_is_no_bounce():
    away = "I have left, and your mail was not delivered to me. Write to\nkim@example.org"
    gone = f"This address does not exist any more, and your mail was not delivered.\n\n{HEADERS}"
    forwarding = "From: kim@example.org\nSubject: FW: Undeliverable\nAuto-Submitted: auto-generated\n"
    mails = [
        letter(gone, Return_Path="<>", sender="pat@example.org", Subject="Delivery failed"),
        letter(gone.partition("\n")[0], Return_Path="<>", Subject="Delivery failed"),
        letter(gone, Return_Path="<>", sender="postmaster@example.org", Subject="Re: Hello"),
        letter(gone, Return_Path="<>", sender="noreply@example.org", Subject="Re: Hello"),
        report(UNKNOWN, head=forwarding, subtype="mixed"),
        letter(away, Return_Path="<>", Subject="Re: Delivery failed"),
        letter(away, Return_Path="<>", Subject="Delivery failed"),
        letter(away, Return_Path="<>", sender="postmaster@example.org", Subject="Automatic reply: Hello"),
        letter("I cannot be reached.", sender="mailer-daemon@example.org"),
        letter("The parcel could not be delivered.", Subject="Delivery failed", Auto_Submitted="auto-generated"),
        letter(Auto_Submitted="Auto-Replied (vacation); a=b"),
        letter(List_Unsubscribe="<https://example.org/leave>"),
        letter(Precedence="bulk"),
        letter(X_Autoreply="yes"),
        letter(Subject="Automatic reply: Hello", X_Auto_Response_Suppress="All"),
    ]
    found = map(read_report, mails)
    assert [number for number, one in enumerate(found) if (one.kind, one.recipients) != ("auto_reply", ())] == []


def test_a_damaged_report_raises_nothing():
    chance = random.Random(1)
    for _ in range(300):
        raw = bytearray(chance.choice([report(UNKNOWN), plain(TWO_FAILURES["labels"] + RETURNED)]))
        for _ in range(5):
            at = chance.randrange(len(raw))
            raw[at : at + chance.randrange(9)] = chance.choice([b"", b"\0", b"\xff", b"\n", b"@", b"\\x{D800}", b"=?"])
        found = read_report(bytes(raw))
        assert b"\0" not in "".join([found.reply, *(one.address + one.reply for one in found.recipients)]).encode()
