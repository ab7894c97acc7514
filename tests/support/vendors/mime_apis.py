"""SES, Mailgun and Gmail, which take a finished mail."""

import json
import re
from base64 import b64decode, b64encode, urlsafe_b64decode
from collections import defaultdict
from functools import cache
from urllib.parse import parse_qsl
from uuid import uuid4

from tests.support.mails import Delivered, assert_fit_for_any_server, raw_headers, read_mailboxes
from tests.support.vendors.json_apis import MALFORMED
from tests.support.vendors.server import Answer, Vendor, require


@cache
def _moto():
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.moto_server.werkzeug_app import create_backend_app
    from moto.ses.models import ses_backends

    ses_backends[DEFAULT_ACCOUNT_ID]["eu-west-1"].verify_domain("example.com")
    return create_backend_app("sesv2").test_client()


class Ses(Vendor):
    """moto gives the answers, after the checks that it lacks. Only example.com is verified."""

    kind = "ses"

    @property
    def environ(self):
        return {"EMAIL_KEY_ID": "AKIDEXAMPLE", "EMAIL_KEY": self.key}

    def settings(self):
        return super().settings() | {"username_env": "EMAIL_KEY_ID", "region": "eu-west-1"}

    def handle(self, request):
        def rule(condition, status, name, message="Not valid"):
            require(condition, status, {"message": message}, **{"x-amzn-ErrorType": name})

        signed = re.search(r"Credential=(AKIDEXAMPLE|testing)/\d+/eu-west-1/ses/", request.headers["authorization"])
        rule(signed, 403, "UnrecognizedClientException")
        body = request.json
        data = b64decode(body["Content"]["Raw"]["Data"])
        assert_fit_for_any_server(data)
        envelope = [address for listed in body["Destination"].values() for address in listed]
        tags = {tag["Name"]: tag["Value"] for tag in body["EmailTags"]}
        rule(0 < len(envelope) <= 50 and all(map(str.isascii, envelope)), 400, "BadRequestException")
        rule(all(re.fullmatch(r"[\w-]{1,256}", text) for text in (*tags, *tags.values())), 400, "BadRequestException")
        verified = read_mailboxes(body["FromEmailAddress"])[0].domain == "example.com"
        rule(verified, 400, "MessageRejected", "Email address is not verified. The following identities failed")
        # moto adds the addresses in the headers to the destination, and would count them twice.
        body["Destination"] = {"BccAddresses": body["Destination"].get("BccAddresses", [])}
        headers = {"host": "email.eu-west-1.amazonaws.com", "authorization": request.headers["authorization"]}
        reply = _moto().post(request.path, headers=headers, json=body)
        if reply.status_code == 200:
            message_id = json.loads(reply.text)["MessageId"]
            self.delivered.append(Delivered.from_mime(data, envelope, metadata=tags, id_in_webhooks=message_id))
        return Answer(reply.status_code, reply.text, {"x-amzn-ErrorType": reply.headers.get("x-amzn-ErrorType", "")})


class Mailgun(Vendor):
    kind = "mailgun"

    def handle(self, request):
        require(
            request.path.endswith("/messages.mime") and request.path.count("/") == 3, 200, "Mailgun Magnificent API"
        )
        require(
            request.headers["authorization"][6:] == b64encode(f"api:{self.key}".encode()).decode(), 401, "Forbidden"
        )
        require(request.path == "/v3/example.com/messages.mime", 404, {"message": "Domain not found"})
        form = defaultdict(list)
        boundary = request.headers["content-type"].partition("multipart/form-data; boundary=")[2]
        for part in request.body.split(f"--{boundary}".encode())[1:-1]:
            head, _, value = part[:-2].partition(b"\r\n\r\n")
            name = re.search(rb' name="(.*?)"', head)[1].decode()
            form[name].append(value if b"filename=" in head else value.decode())
        for address in form["to"]:
            message = f"to parameter is not a valid address: {address}"
            require(not address.startswith(MALFORMED), 400, {"message": message})
        assert_fit_for_any_server(data := form["message"][0])
        on, opens, clicks = (
            {"yes": True, "no": False}[form[f"o:tracking{end}"][0]] for end in ("", "-opens", "-clicks")
        )
        metadata = {name[2:]: values[0] for name, values in form.items() if name.startswith("v:")}
        mail = Delivered.from_mime(data, form["to"], metadata=metadata, tracking=(on and opens, on and clicks))
        mail.id_in_webhooks = mail.headers["Message-ID"][1:-1]
        self.delivered.append(mail)
        return Answer(200, {"id": mail.headers["Message-ID"], "message": "Queued. Thank you."})


class TokenServer(Vendor):
    """Google's or Microsoft's. It hands out token-1, token-2 and so on."""

    def __init__(self):
        super().__init__()
        self.forms = []
        self.extra = {}

    @property
    def token(self):
        return f"token-{len(self.forms)}"

    @property
    def environ(self):
        return {"EMAIL_CLIENT_SECRET": "client-s3cret", "EMAIL_KEY": self.key}

    def oauth(self, **settings):
        names = {"client_secret_env": "EMAIL_CLIENT_SECRET", "refresh_token_env": "EMAIL_KEY"}
        return {"client_id": "client", "token_url": f"{self.url}/token", **names, **settings}

    def handle(self, request):
        form = dict(parse_qsl(request.body.decode()))
        require(
            (form["client_id"], form["client_secret"]) == ("client", "client-s3cret"), 401, {"error": "invalid_client"}
        )
        if form["grant_type"] != "client_credentials":
            known = form["refresh_token"] in (self.key, self.extra.get("refresh_token"))
            require(known, 400, {"error": "invalid_grant", "error_description": f"{form['refresh_token']} is revoked"})
        self.forms.append(form)
        return Answer(200, {"access_token": self.token, "expires_in": 3599} | self.extra)


class Gmail(Vendor):
    kind = "gmail_api"

    async def __aenter__(self):
        self.tokens = await TokenServer().__aenter__()
        return await super().__aenter__()

    async def __aexit__(self, *error):
        await self.tokens.__aexit__(*error)
        await super().__aexit__(*error)

    @property
    def environ(self):
        return self.tokens.environ

    def settings(self):
        return {"base_url": self.url, "oauth": self.tokens.oauth()}

    def handle(self, request):
        refusal = {"error": {"code": 401, "message": "Invalid Credentials"}}
        require(request.headers["authorization"] == f"Bearer {self.tokens.token}", 401, refusal)
        if request.path == "/upload/gmail/v1/users/me/messages/send?uploadType=media":
            assert request.headers["content-type"] == "message/rfc822"
            data = request.body
        else:
            require(request.path == "/gmail/v1/users/me/messages/send", 404, "")
            data = urlsafe_b64decode(request.json["raw"])
        assert_fit_for_any_server(data)
        headers = raw_headers(data)
        envelope = [one.address for name in ("To", "Cc", "Bcc") for one in read_mailboxes(headers.get(name, ""))]
        mail = Delivered.from_mime(data, envelope, id_in_webhooks=uuid4().hex[:16])
        mail.headers.pop("Bcc", None)
        self.delivered.append(mail)
        return Answer(200, {"id": mail.id_in_webhooks, "threadId": mail.id_in_webhooks, "labelIds": ["SENT"]})
