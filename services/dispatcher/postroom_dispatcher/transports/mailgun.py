"""Sends a MIME message through Mailgun's API."""

import re
from base64 import b64encode
from dataclasses import replace

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider_settings import Domain
from postroom_core.email.transport import METADATA_KEY
from postroom_core.mime.builder import build_mime
from postroom_core.mime.mail import Mail
from postroom_core.outbound.client import Reply, seconds_to_wait
from postroom_dispatcher.transports.http_api import HttpTransport, UsOrEuSettings, blame_addresses
from postroom_dispatcher.transports.recipients import addresses_named_in

_WAIT = re.compile(r"try again after (\d{1,9}(?= seconds)|\w{3}, [\w :]{19,20} UTC)")
# Mailgun's manual omits these. Users report 420 for a domain's recipient limit, and 421 for an inactive account.
_UNDOCUMENTED_STATUSES = {420: Verdict.THROTTLED, 421: Verdict.ACCOUNT_FAULT}
_MAY_NOT_SEND = re.compile(r"\bdomain \S+ is not allowed to send|for test purposes only", re.IGNORECASE)
_BAD_ADDRESS = re.compile(r"\bto'? parameter is not a valid address")


class MailgunSettings(UsOrEuSettings):
    mailgun_domain: Domain | None = None


class MailgunTransport(HttpTransport):
    settings_model = MailgunSettings
    settings: MailgunSettings
    default_url = "https://api.mailgun.net"
    eu_url = "https://api.eu.mailgun.net"

    async def submit(self, mail: Mail) -> Outcome:
        provider = self.provider
        domain = self.settings.mailgun_domain or provider.sending_domain or provider.default_sender.domain
        login = b64encode(f"api:{self.api_key()}".encode()).decode()
        self.secrets.add(login)
        switches = {
            "o:tracking": mail.track_opens or mail.track_clicks,
            "o:tracking-opens": mail.track_opens,
            "o:tracking-clicks": mail.track_clicks,
        }
        reply = await self.http.post(
            f"{self.base_url.removesuffix('/v3')}/v3/{domain}/messages.mime",
            headers={"Authorization": f"Basic {login}"},
            data={
                "to": list(mail.recipients),
                f"v:{METADATA_KEY}": mail.id,
                **{name: "yes" if on else "no" for name, on in switches.items()},
            },
            files={"message": ("message.eml", build_mime(mail), "message/rfc822")},
        )
        if reply.succeeded and reply.string("id"):
            # Events give the id without its angle brackets.
            return reply.accepted(reply.string("id").strip("<>"))
        return _refusal(reply, mail)


def _refusal(reply: Reply, mail: Mail) -> Outcome:
    if "Mailgun Magnificent API" in reply.text:
        detail = "base_url does not lead to Mailgun's sending API"
        return replace(reply.outcome(Verdict.ACCOUNT_FAULT, "wrong_url", detail), cause=Cause.LOGIN)
    refusal = reply.outcome(
        _UNDOCUMENTED_STATUSES.get(reply.status, reply.usual_verdict), detail=reply.string("message")
    )
    if wait := _WAIT.search(refusal.detail):
        return replace(refusal, retry_after=seconds_to_wait(wait[1]))
    if reply.status in (400, 403) and _MAY_NOT_SEND.search(refusal.detail):
        return replace(refusal, verdict=Verdict.ACCOUNT_FAULT)
    if reply.status == 403:
        # Mailgun also answers this to one request that is too large for it.
        return replace(refusal, cause=Cause.UNCLEAR)
    if reply.status == 400 and _BAD_ADDRESS.search(refusal.detail):
        return blame_addresses(addresses_named_in(refusal.detail, mail.recipients), mail, refusal)
    return refusal
