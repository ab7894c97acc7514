import subprocess
import sys

import pytest
from pydantic import ValidationError

from postroom.addresses import Mailbox
from postroom_core.email.provider import Provider

OAUTH = {"client_id": "c", "client_secret_env": "EMAIL_CLIENT", "refresh_token_env": "EMAIL_REFRESH"}


def provider(**settings):
    return Provider.model_validate({"name": "p", "kind": "log", "from_address": "hello@example.com"} | settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"from_address": None}, "from_address is needed"),
        ({"from_address": "hello"}, "it has no @"),
        ({"reply_to": "a@example.com, b@example.com"}, "more than one address"),
        ({"sending_domain": "example.org"}, "a sender at example.com is outside the sending_domain example.org"),
        ({"sending_domain": "example.com", "senders": ["a@badexample.com"]}, "outside the sending_domain"),
        ({"senders": ["a@example.com", "A@example.com"]}, "twice"),
        ({"senders": [{"address": "a@example.com", "default": True}]}, "from_address is the default sender"),
        ({"senders": [{"address": f"{one}@example.com", "default": True} for one in "ab"]}, "at most one"),
        ({"kind": "smtp"}, "kind smtp needs host"),
        ({"kind": "smtp", "host": "mail.example.com:587"}, "the port goes in `port`"),
        ({"kind": "smtp", "host": "smtp://mail.example.com"}, "name or IP address alone"),
        ({"kind": "smtp", "host": "h", "secret_env": "EMAIL_A"}, "go together"),
        ({"kind": "smtp", "host": "h", "secret_env": "EMAIL_A", "oauth": OAUTH}, "not both"),
        ({"kind": "smtp", "host": "h", "security": "none", "ca_file": "ca.pem"}, "ca_file has no effect"),
        ({"kind": "smtp", "host": "h", "options": {"a": 1}}, "options does not apply to kind smtp"),
        ({"kind": "gmail_smtp"}, "app password"),
        ({"kind": "gmail_api"}, "needs oauth"),
        ({"kind": "gmail_api", "oauth": OAUTH | {"tenant": "t"}}, "tenant is for Microsoft 365"),
        ({"kind": "gmail_api", "oauth": OAUTH | {"refresh_token_env": None}}, "needs refresh_token_env"),
        ({"kind": "ses", "username_env": "EMAIL_A"}, "go together"),
        ({"kind": "resend", "host": "h"}, "host does not apply to kind resend; kind resend needs secret_env"),
        ({"kind": "mailgun", "secret_env": "EMAIL_A", "region": "asia"}, "us or eu"),
        *(({"base_url": url}, "http:// or https://") for url in ("a.test", "https://u:p@a.test", "http://a.test:x")),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(ValidationError, match=message):
        provider(**settings)


def test_a_key_pasted_in_place_of_its_variable_is_not_repeated():
    with pytest.raises(ValidationError) as refusal:
        provider(kind="sendgrid", secret_env="SG.s3cret")
    assert "s3cret" not in str(refusal.value)


def test_the_default_sender():
    senders = ["A <a@example.com>", {"address": "b@Example.com", "name": "B", "default": True}]
    assert provider(from_address="Shop <hello@Example.com>").default_sender == Mailbox("hello@example.com", "Shop")
    assert provider(from_name="Shop, Inc").default_sender == Mailbox("hello@example.com", "Shop, Inc")
    assert provider(from_address=None, senders=senders).default_sender == Mailbox("b@example.com", "B")
    assert provider(from_address=None, senders=senders[:1]).default_sender == Mailbox("a@example.com", "A")


def test_who_may_be_the_sender():
    candidates = ["Hello@example.com", "a@example.com", "b@mail.example.com", "c@badexample.com"]
    assert list(filter(provider().may_send_as, candidates)) == candidates
    assert list(filter(provider(sending_domain="Example.com").may_send_as, candidates)) == candidates[:3]
    assert list(filter(provider(senders=["a@example.com"]).may_send_as, candidates)) == candidates[:2]


def test_a_provider_owns_only_domains_that_it_names():
    domains = ["Example.com", "mail.example.com", "badexample.com", "ample.com"]
    assert list(filter(provider().owns_domain, domains)) == domains[:1]
    assert list(filter(provider(sending_domain="example.com").owns_domain, domains)) == domains[:2]


def test_every_named_variable_is_listed_and_the_settings_survive_storing():
    full = provider(
        kind=" Pigeon ",
        host="[::1]",
        senders=["A <a@example.com>"],
        webhook_secret_env="EMAIL_HOOK",
        oauth=OAUTH,
        dkim={"selector": "s", "private_key_env": "EMAIL_DKIM"},
        options={"loft": 3, "token_env": "EMAIL_TOKEN"},
    )
    assert full.kind == "pigeon"
    assert full.variable_names == ["EMAIL_HOOK", "EMAIL_CLIENT", "EMAIL_REFRESH", "EMAIL_DKIM", "EMAIL_TOKEN"]
    assert Provider.from_stored(full.model_dump(mode="json", exclude_defaults=True)) == full


def test_settings_are_kept_in_their_stored_form():
    given = {"host": " [::1] ", "port": "25", "security": "STARTTLS", "ca_file": None}
    assert provider(kind="smtp", **given).settings == {"host": "::1", "port": 25}
    assert provider(kind="sendgrid", secret_env="EMAIL_A", region="EU", security="starttls").settings == {
        "secret_env": "EMAIL_A",
        "region": "eu",
    }


def test_a_transport_that_declares_no_settings_takes_those_of_any_kind_but_no_typo():
    assert provider(message_stream="news", region="EU").region == "eu"
    for settings in ({"mesage_stream": "news"}, {"port": "many"}):
        with pytest.raises(ValidationError, match=next(iter(settings))):
            provider(**settings)


def test_only_checking_a_provider_imports_its_transport():
    program = """
import sys, postroom.plugins, postroom_api.service, postroom_enqueue.service, postroom_webhooks.service
from postroom_core.inbound.parser import PARSERS
from postroom_core.inbound.verifier import VERIFIERS

for kind, own in {"ses": {"region": "eu-west-1"}, "smtp": {"host": "h"}}.items():
    stored = postroom.plugins.Provider.from_stored({"name": "p", "kind": kind, "from_address": "a@example.com"} | own)
    assert stored.destination and stored.variable_names == [] and not list(stored.problems())
VERIFIERS.load("ses"), PARSERS.load("ses")
print(*{"aioboto3", "aiosmtplib", "postroom_dispatcher"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split() == []
