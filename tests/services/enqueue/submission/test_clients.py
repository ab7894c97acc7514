"""Real clients on one side, and on the other what the provider is given."""

import asyncio
import os
import smtplib
from email.message import EmailMessage
from email.mime.text import MIMEText

import pytest
from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend

from tests.support.programs import find_node_package, find_program

PDF = bytes(range(256)) * 40
INVITATION = "BEGIN:VCALENDAR\nMETHOD:REQUEST\nSUMMARY:Frühstück\nEND:VCALENDAR\n"


async def output_of(*arguments, **options):
    process = await asyncio.create_subprocess_exec(*arguments, stdout=asyncio.subprocess.PIPE, **options)
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output


def parts(received):
    return {part.get_content_type(): part for part in received.message.walk()}


async def test_smtplib(smtp, harness, sink, start_sending):
    await start_sending()
    message = EmailMessage()
    message["From"], message["Subject"] = "Läden <hello@example.com>", "Überweisung {{x}} 検査"
    message["To"], message["Cc"] = '"Okafor, Ada" <ada@example.com>', "shown.only@example.com"
    message["Reply-To"], message["Bcc"] = "help@example.com", "header.only@example.com"
    message["Message-ID"], message["In-Reply-To"] = "<3@app.test>", "<2@app.test>"
    message["References"] = "<1@app.test> <2@app.test>"
    message["X-Postroom-Category"], message["X-Postroom-Idempotency-Key"] = "security", "reset:7"
    message.set_content(text := "Grüße {{x}}\n.\n.. two\n")
    message.add_alternative(html := '<p>Grüße <img src="cid:logo@app"></p>\n', "html")
    message.get_body(("html",)).add_related(b"\x89PNG", "image", "png", cid="<logo@app>")
    message.add_alternative(INVITATION, "calendar", params={"method": "REQUEST"})
    message.add_attachment(PDF, "application", "pdf", filename="März – 検査.pdf")
    earlier = EmailMessage()
    earlier["Subject"] = "Earlier"
    earlier.set_content("Before\n")
    message.add_attachment(earlier)

    await smtp.sendmail(
        message.as_bytes(policy=message.policy.clone(linesep="\r\n")), ["ada@example.com", "b@example.com"]
    )

    (got,) = await sink.wait_for(1)
    assert (got.recipients, got.text, got.html) == (["ada@example.com", "b@example.com"], text, html)
    for name in ("From", "Subject", "To", "Cc", "Reply-To", "Message-ID", "In-Reply-To", "References"):
        assert got.message[name] == message[name]
    for absent in (b"X-Postroom-Category", b"reset:7", b"header.only", b"b@example.com"):
        assert absent not in got.data
    found = parts(got)
    assert (found["image/png"]["Content-ID"], found["image/png"].get_content()) == ("<logo@app>", b"\x89PNG")
    assert (found["application/pdf"].get_filename(), found["application/pdf"].get_content()) == ("März – 検査.pdf", PDF)
    assert found["text/calendar"].get_content().replace("\r\n", "\n") == INVITATION
    assert found["message/rfc822"].get_content()["Subject"] == "Earlier"
    stored = await harness.sql("SELECT producer, category, idempotency_key FROM email_message")
    assert stored == [("shop", "SECURITY", "reset:7")]


async def test_mail_that_lacks_things_or_bends_the_rules(smtp, sink, start_sending):
    await start_sending()
    page = "<p>" + "wide " * 40_000 + "</p>"
    mails = [
        b"No headers\r\n",
        b"Subject: No body\r\nTo: undisclosed-recipients:;\r\n\r\n",
        b"Subject: Only a file\r\nContent-Type: application/pdf\r\nContent-Transfer-Encoding: base64\r\n\r\nJVBERg==",
        b"Subject: Bare LF\n\n" + b"line\n" * 500 + b".\n.dot\r\n",
        b"Subject: One line\r\nContent-Type: text/html\r\n\r\n" + page.encode(),
        b"Subject: Legacy\n" + MIMEText("請求書です", _charset="iso-2022-jp").as_bytes(),
    ]
    for mail in mails:
        await smtp.sendmail(mail)
    got = {one.message["Subject"]: one for one in await sink.wait_for(len(mails))}
    assert got[None].text == "No headers\n"
    assert (got["No body"].text.strip(), got["No body"].recipients) == ("", ["pat@example.com"])
    assert parts(got["Only a file"])["application/pdf"].get_content() == b"%PDF"
    assert got["Bare LF"].text == "line\n" * 500 + ".\n.dot\n"
    assert got["One line"].html == page + "\n"
    assert got["Legacy"].text == "請求書です\n"


async def test_django(smtp, sink, start_sending):
    await start_sending()
    if not settings.configured:
        settings.configure()
    backend = EmailBackend("127.0.0.1", smtp.port, "django", smtp.key)
    mails = []
    for charset in ("utf-8", "iso-8859-1"):
        mail = EmailMultiAlternatives(f"Grüße in {charset}", "Schöne Grüße", "Shop <hello@example.com>")
        mail.to, mail.bcc, mail.encoding = ["Zoë <zoe@example.com>"], ["audit@example.com"], charset
        mail.attach_alternative("<p>Schöne Grüße</p>", "text/html")
        mail.attach("Rechnung März.pdf", PDF, "application/pdf")
        mails.append(mail)

    assert await asyncio.to_thread(backend.send_messages, mails) == 2

    received = await sink.wait_for(2)
    assert {got.message["Subject"] for got in received} == {"Grüße in utf-8", "Grüße in iso-8859-1"}
    for got in received:
        assert (got.text, got.html) == ("Schöne Grüße", "<p>Schöne Grüße</p>")
        assert (got.message["To"], got.recipients) == (
            "Zoë <zoe@example.com>",
            ["zoe@example.com", "audit@example.com"],
        )
        assert [(one.get_filename(), one.get_content()) for one in got.message.iter_attachments()] == [
            ("Rechnung März.pdf", PDF)
        ]


async def test_swaks(smtp, sink, start_sending, tmp_path):
    program = find_program("swaks")
    await start_sending()
    (tmp_path / "invoice.pdf").write_bytes(PDF)
    (tmp_path / "body.txt").write_bytes("Ваш счёт готов".encode("koi8-r"))
    swaks = await asyncio.create_subprocess_exec(
        *(program, "--server", f"127.0.0.1:{smtp.port}", "--helo", "app", "--auth", "LOGIN"),
        *(
            "--auth-user",
            "swaks",
            "--auth-password",
            smtp.key,
            "--from",
            "hello@example.com",
            "--to",
            "pat@example.com",
        ),
        *("--header", "Subject: Счёт", "--attach-type", "text/plain; charset=koi8-r", "--attach-body", "@body.txt"),
        *("--attach-type", "application/pdf", "--attach-name", "invoice.pdf", "--attach", "@invoice.pdf"),
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
        stdout=asyncio.subprocess.PIPE,
    )
    transcript, _ = await swaks.communicate()
    assert swaks.returncode == 0, transcript
    (got,) = await sink.wait_for(1)
    assert (got.message["Subject"], got.text) == ("Счёт", "Ваш счёт готов")
    assert [(one.get_filename(), one.get_content()) for one in got.message.iter_attachments()] == [("invoice.pdf", PDF)]


NODEMAILER = """
const [, folder, port, pass] = process.argv;
const nodemailer = require(folder);
const mail = {
  from: "Läden <hello@example.com>", sender: "desk@example.com", to: "Zoë <zoe@example.com>", bcc: "audit@example.com",
  subject: "Rechnung 検査", text: "Grüße\\n.\\n", html: '<p>Grüße <img src="cid:logo"></p>', amp: "<html amp4email>",
  list: {unsubscribe: "https://app.example.com/stop"}, icalEvent: {method: "request", content: "BEGIN:VCALENDAR"},
  envelope: {from: "bounces@example.com", to: ["zoe@example.com", "audit@example.com"]},
  attachments: [{filename: "März.pdf", content: "%PDF".repeat(999)},
    {filename: "a.png", content: "x", cid: "logo"}],
  baseBoundary: "fixed", messageId: "<1@app.test>", date: new Date(0),
};
(async () => {
  await nodemailer.createTransport({host: "127.0.0.1", port, auth: {user: "node", pass}}).sendMail(mail);
  const written = await nodemailer.createTransport({streamTransport: true, buffer: true, newline: "\\r\\n"})
    .sendMail(mail);
  process.stdout.write(written.message);
})();
"""


async def test_nodemailer(smtp, sink, start_sending):
    arguments = (find_program("node"), "-e", NODEMAILER, find_node_package("nodemailer"), str(smtp.port), smtp.key)
    await start_sending()
    written = await output_of(*arguments)
    (got,) = await sink.wait_for(1)
    assert (got.sender, got.recipients) == ("bounces@example.com", ["zoe@example.com", "audit@example.com"])
    added = b"X-Postroom-Id: 1\r\nX-Postroom-Bounce: %b\r\n" % got.message["X-Postroom-Bounce"].encode()
    assert got.data == added + written.replace(b"Bcc: audit@example.com\r\n", b"")
    assert {"text/x-amp-html", "text/calendar", "image/png", "application/pdf"} < parts(got).keys()


async def test_s_mime_still_verifies_and_decrypts_with_openssl(smtp, sink, start_sending, tmp_path):
    async def openssl(arguments):
        return await output_of(find_program("openssl"), *arguments.split(), cwd=tmp_path)

    await start_sending()
    await openssl("req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=Shop")
    content = (
        "Content-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: 8bit\r\n\r\nGrüße \r\n.\r\nFrom us\r\n"
    )
    (tmp_path / "content").write_bytes(content.encode())
    sign, verify = "-sign -signer certificate -inkey key", "-verify -CAfile certificate"
    ways = [(sign, verify), (f"{sign} -nodetach", verify), ("-encrypt -aes256 certificate", "-decrypt -inkey key")]
    for count, (there, back) in enumerate(ways, 1):
        await smtp.sendmail(await openssl(f"smime -in content -from hello@example.com -subject Signed {there}"))
        (tmp_path / "arrived").write_bytes((await sink.wait_for(count))[-1].data)
        assert await openssl(f"smime -in arrived {back}") == content.encode()


async def test_too_many_recipients_fail_the_whole_mail_in_smtplib(smtp, harness):
    recipients = [f"r{number}@example.com" for number in range(51)]
    with pytest.raises(smtplib.SMTPDataError, match="at most 50 recipients"):
        await smtp.sendmail(b"Subject: x\r\n\r\nx", recipients)
    assert await smtp.sendmail(b"Subject: x\r\n\r\nx", recipients[:50]) == {}
    assert await harness.count("email_recipient") == 50
