"""The examples in docs/providers.md, and its list of settings."""

import re
from pathlib import Path

import yaml

from postroom_core.email.provider import Provider
from postroom_core.email.provider_settings import with_every_setting

MANUAL = (Path(__file__).parents[2] / "docs" / "providers.md").read_text()


async def test_every_example_can_be_applied(harness):
    examples = re.findall(r"^```yaml\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)
    assert examples
    for example in examples:
        await harness.configure(**yaml.safe_load(example))


def test_every_setting_of_a_built_in_kind_is_explained():
    settings = with_every_setting(Provider).model_fields.keys() - {"options"}
    assert {"mailgun_domain", "dkim"} < settings
    assert [name for name in settings if not re.search(rf"`{name}`| {name}:", MANUAL)] == []
