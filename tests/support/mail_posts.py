"""Received mail as each vendor posts it. Nothing here uses Postroom's own code."""

import asyncio
import json
import re
import secrets
import uuid
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlencode

from tests.support.hooks import TOPIC, Mailgun, Post, Postmark, Resend, SendGrid, Ses, b64, iso

SENDER = "pat@example.com"
TO = ("support@example.com",)
# It has Latin-1 and UTF-8 text, every byte, bare line ends, and what looks like escapes and like the form's boundary.
AWKWARD_MAIL = (
    b"From: pat@example.com\r\nTo: support@example.com\r\nSubject: Gr\xfc\xdfe\r\n"
    b"Content-Type: multipart/mixed; boundary=xYzZY-1\r\n\r\n"
    b"--xYzZY-1\r\nContent-Type: text/plain; charset=iso-8859-1\r\n\r\nK\xf6ln a+b=c&d %41 =41 \\u0041 =\r\n \t\r\n"
    b"--xYzZY-1\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n\xf0\x9f\x93\xac one\ntwo\rthree\r\n"
    b"--xYzZY-1\r\nContent-Type: application/octet-stream\r\nContent-Transfer-Encoding: binary\r\n\r\n"
    + bytes(range(256))
    + b"\r\n--xYzZY-1--\r\n\r\n"
)


def _bytes(value):
    return value if isinstance(value, bytes) else value.encode()


def multipart(fields, boundary="xYzZY"):
    """A file is a tuple of its name, its type and its bytes."""
    pieces = []
    for name, value in fields.items():
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"'
        if isinstance(value, tuple):
            head, value = f'{head}; filename="{value[0]}"\r\nContent-Type: {value[1]}', value[2]
        pieces += [head.encode(), b"\r\n\r\n", _bytes(value), b"\r\n"]
    body = b"".join([*pieces, f"--{boundary}--\r\n".encode()])
    return Post(body, {"Content-Type": f"multipart/form-data; boundary={boundary}"})


def url_encoded(fields):
    return Post(urlencode(fields).encode(), {"Content-Type": "application/x-www-form-urlencoded"})


def with_login(post, login):
    return replace(post, headers=post.headers | {"Authorization": f"Basic {b64(login.encode())}"})


class Poster:
    """A subclass writes `mail(raw, to, **changes)`, which returns the `Post` of a new mail."""

    def source(self, **settings):
        return {"name": self.kind, "kind": self.kind, "webhook_secret_env": self.variable} | settings


class PostmarkPoster(Poster, Postmark):
    def mail(self, raw, to=TO, **fields):
        post = {"From": SENDER, "MessageID": str(uuid.uuid4()), "OriginalRecipient": to[0], "Attachments": []}
        post["Headers"] = [{"Name": "Return-Path", "Value": f"<{SENDER}>"}]
        if raw is not None:
            post["RawEmail"] = raw.decode(errors="surrogateescape")
        body = json.dumps(post | fields, ensure_ascii=False).encode(errors="surrogateescape")
        return with_login(Post(body, {"Content-Type": "application/json"}), self.secret)


class SendGridPoster(Poster, SendGrid):
    def mail(self, raw, to=TO, age=0, boundary="xYzZY", **fields):
        usual = {} if raw is None else {"email": raw}
        usual |= {"to": "other@example.com", "envelope": json.dumps({"to": to, "from": SENDER}), "SPF": "pass"}
        post = multipart(usual | fields, boundary)
        return replace(post, headers=post.headers | self.headers_for(post.body, age))


class MailgunPoster(Poster, Mailgun):
    def mail(self, raw, to=TO, age=0, token=None, encode=multipart, **fields):
        usual = {"recipient": ", ".join(to), "sender": SENDER} | ({} if raw is None else {"body-mime": raw})
        return encode(usual | fields | json.loads(self.sign({}, age, token).body)["signature"])


class SesPoster(Poster, Ses):
    def source(self, **settings):
        return {"name": "ses", "kind": "ses", "sns_topic_arn": TOPIC} | settings

    def mail(self, raw, to=TO, age=0, **changes):
        return self.sign(self.notice(raw, to, **changes), age)

    def notice(self, raw, to=TO, action=None, id=None, **verdicts):
        """With an `action` of its own, the mail is posted as text, or not at all if `raw` is None."""
        receipt = {"recipients": to, "action": action or {"type": "SNS", "encoding": "BASE64"}}
        receipt |= {f"{name}Verdict": {"status": status} for name, status in verdicts.items()}
        headers = [{"name": "From", "value": SENDER}, {"name": "Subject", "value": "As SES read it"}]
        mail = {"messageId": id or secrets.token_hex(20), "source": SENDER, "headers": headers}
        content = {} if raw is None else {"content": raw.decode() if action else b64(raw)}
        return {"notificationType": "Received", "receipt": receipt, "mail": mail} | content


class ResendPoster(Poster, Resend):
    """While it is `serving`, it also stands in for Resend's API and for the host of its downloads."""

    api_key = "re_full_access"
    url = "http://127.0.0.1:1"

    def __init__(self):
        super().__init__()
        self.pages = {}
        """A path's bytes, its JSON, or its status with a header."""
        self.asked = []
        """The path and the Authorization header of each request."""

    def source(self, **settings):
        return super().source(secret_env="EMAIL_RESEND_KEY", base_url=self.url) | settings

    def link(self, page):
        self.pages[path := f"/cdn/{secrets.token_hex(8)}"] = page
        return f"{self.url}{path}?signature=abc"

    def mail(self, raw, to=TO, age=0, id=None, created=None, copied=None, **described):
        id, link = id or str(uuid.uuid4()), None if raw is None else {"download_url": self.link(raw)}
        self.pages[f"/emails/receiving/{id}"] = {"id": id, "from": SENDER, "raw": link} | described
        data = {"email_id": id, "from": SENDER, "to": to[:1], "received_for": to[1:], "subject": "As Resend read it"}
        data |= copied or {}
        return self.sign({"type": "email.received", "created_at": iso(created or datetime.now(UTC)), "data": data}, age)

    @asynccontextmanager
    async def serving(self):
        async with await asyncio.start_server(self._answer, "127.0.0.1", 0) as server:
            self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield

    async def _answer(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            path, login = re.match(r"GET ([^? ]*)", head)[1], re.search(r"(?im)^authorization: (.*)\r", head)
            self.asked.append((path, login and login[1]))
            page, status, header = self.pages.get(path, (404, "")), 200, ""
            if path.startswith("/emails") and (not login or login[1] != f"Bearer {self.api_key}"):
                page = (401, "")
            if isinstance(page, tuple):
                page, status, header = b"", page[0], page[1] and f"{page[1]}\r\n"
            body = page if isinstance(page, bytes) else json.dumps(page).encode()
            head = f"HTTP/1.1 {status} X\r\n{header}Connection: close\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
            await writer.drain()
        writer.close()


POSTERS = {one.kind: one for one in (SesPoster, PostmarkPoster, SendGridPoster, MailgunPoster, ResendPoster)}
