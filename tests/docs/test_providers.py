"""The examples in docs/providers.md, run as they stand."""

import re
import tomllib
from pathlib import Path

import yaml

from postroom_core.email.provider import Provider
from postroom_core.email.provider_store import provider_problems
from postroom_core.email.transport import ENTRY_POINT_GROUP
from postroom_core.runtime.credentials import Credentials
from tests.support.harness import mail
from tests.support.mails import raw_headers
from tests.support.vendors.server import Answer, Vendor

MANUAL = (Path(__file__).parents[2] / "docs" / "providers.md").read_text()


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)


*BUILT_IN, GATEWAY = (yaml.safe_load(text)["providers"] for text in examples("yaml"))


class Gateway(Vendor):
    @property
    def environ(self):
        return {"EMAIL_GATEWAY_KEY": self.key}

    def handle(self, request):
        assert request.headers["authorization"] == f"Bearer {self.key}"
        return Answer(202)


def test_every_configuration_is_valid_and_every_setting_is_explained():
    for entries in BUILT_IN:
        assert not list(provider_problems([Provider(**entry) for entry in entries], Credentials({}, ["EMAIL_*"])))
    assert [name for name in Provider.model_fields if not re.search(rf"`{name}`| {name}:", MANUAL)] == []


async def test_a_package_adds_a_transport(start_vendor, start_sending, harness, tmp_path, monkeypatch):
    ((kind, target),) = tomllib.loads(examples("toml")[0])["project"]["entry-points"][ENTRY_POINT_GROUP].items()
    (tmp_path / "acme_gateway.py").write_text(examples("python")[0])
    (installed := tmp_path / "acme_gateway-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: acme-gateway\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\n{kind} = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    gateway = await start_vendor(Gateway)
    await harness.configure(providers=[GATEWAY[0] | {"base_url": gateway.url}])
    gateway.script(Answer(503, f"{gateway.key} cannot mail pat@example.com now"))
    await start_sending()

    message = await harness.reach(await harness.submit(mail()), "SENT")
    assert [(one.outcome, one.code) for one in message.attempts] == [("transient", "503"), ("accepted", "202")]
    assert message.attempts[0].error == "[secret] cannot mail p***@example.com now"
    sent = gateway.requests[-1].json
    assert (sent["queue"], sent["to"]) == ("outbound", ["pat@example.com"])
    assert raw_headers(sent["mime"].encode())["Message-ID"] == message.rfc_message_id
