import json

import pytest

from postroom_dispatcher.transports.smtp import known_hosts
from postroom_dispatcher.transports.smtp.known_hosts import without_tracking
from tests.support.console import dispatch
from tests.support.harness import mail
from tests.support.mails import make_mail
from tests.support.vendors.mime_apis import Ses

LINK = '<a href="https://example.com/reset/abc">Reset</a>'


async def test_ses_is_told_to_leave_the_links_of_private_mail_alone(start_vendor, harness, sink, canary):
    ses = await start_vendor(Ses)
    template = canary.template | {"body": "[Read it](https://example.com/results){.button}"}
    providers = [
        ses.provider(phi_allowed=True, track_clicks=True, configuration_set="tracked"),
        sink.provider(default=False),
    ]
    await harness.configure(providers=providers, templates=[template])
    for command in (mail(html=LINK, category="security"), canary.command(), mail(html=LINK)):
        await harness.submit(command)
        await dispatch(harness.runtime)
    reset, result, ordinary = (one.html for one in ses.delivered)
    assert (reset, ordinary) == (LINK.replace("<a ", "<a ses:no-track "), LINK)
    assert result.count("<a ") == result.count("<a ses:no-track ") > 0

    await harness.submit(mail(html=LINK, category="security", provider="relay"))
    await dispatch(harness.runtime)
    assert sink.received[0].html.strip() == LINK


@pytest.mark.parametrize(
    "host",
    [
        "email-smtp.eu-west-1.amazonaws.com",
        "EMAIL-SMTP-FIPS.us-east-1.amazonaws.com.",
        "email-smtp.eu-west-1.api.aws",
        "vpce-0a1b-c2d3.email-smtp.eu-west-1.vpce.amazonaws.com",
    ],
)
def test_ses_is_recognised_over_smtp(host):
    html = '<A\nHREF=a><!--[if mso]><a href="b"><![endif]--><area href="c"><abbr id=d><a href="e" ses:no-track>&lt;a f'
    assert without_tracking(make_mail(html=html), host).html == (
        '<A ses:no-track\nHREF=a><!--[if mso]><a ses:no-track href="b"><![endif]--><area ses:no-track href="c">'
        '<abbr id=d><a href="e" ses:no-track>&lt;a f'
    )


def test_other_vendors_smtp_servers_get_their_own_headers():
    def added(host):
        return dict(without_tracking(make_mail(headers=()), host).headers)

    off = {"settings": {"enable": 0}}
    assert json.loads(added("smtp.sendgrid.net")["X-SMTPAPI"]) == {"filters": {"clicktrack": off, "opentrack": off}}
    assert added("smtp.eu.mailgun.org")["X-Mailgun-Track-Clicks"] == "no"
    assert added("smtp.postmarkapp.com")["X-PM-TrackLinks"] == "None"
    assert added("in-v3.mailjet.com")["X-Mailjet-TrackClick"] == "0"
    assert json.loads(added("smtp.eu.sparkpostmail.com")["X-MSYS-API"])["options"]["click_tracking"] is False
    assert added("smtp.example.com") == added("notsendgrid.net") == {}


async def test_only_private_mail_gets_the_headers_of_its_smtp_server(harness, sink, monkeypatch):
    # The sink's host, 127.0.0.1, is read as a name in the domain "0.1".
    monkeypatch.setitem(known_hosts._OPT_OUT_HEADERS, "0.1", {"X-Track": "no"})
    for command in (mail(category="security"), mail()):
        await harness.submit(command)
        await dispatch(harness.runtime)
    assert [b"X-Track: no" in one.data for one in sink.received] == [True, False]
