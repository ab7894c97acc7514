from pathlib import Path

from postroom_cli.operator import local_caller
from postroom_cli.stack.seeding import seed
from postroom_core.admin.apply import ConfigurationFile, apply_configuration
from postroom_core.email.provider import load_providers

OWN = {"name": "own", "kind": "log", "default": True, "from_address": "me@example.org"}


async def start(runtime, port, **sections):
    changes = await seed(runtime, port, ConfigurationFile.model_validate(sections), Path())
    async with runtime.database.autocommit() as connection:
        return {(change.action, change.kind, change.name) for change in changes}, await load_providers(connection)


async def test_only_the_first_start_adds_anything(runtime):
    changes, providers = await start(runtime, 1025)
    assert changes == {("add", "provider", "mailpit"), ("add", "brand", "postroom")}
    assert (providers.default.name, providers.default.port) == ("mailpit", 1025)
    assert (await start(runtime, 1025))[0] == set()


async def test_the_users_changes_stay_while_the_port_follows_mailpit(runtime):
    _, providers = await start(runtime, 1025)
    edited = providers.default.model_copy(update={"default": False, "from_name": "Shop"})
    sections = {"providers": [edited, OWN], "brands": [{"name": "shop", "label": "Shop", "default": True}]}
    await apply_configuration(runtime, local_caller(), ConfigurationFile.model_validate(sections), Path())

    changes, providers = await start(runtime, 20025)

    assert changes == {("change", "provider", "mailpit")}
    assert providers.default.name == "own"
    assert providers.named("mailpit") == edited.model_copy(update={"port": 20025})


async def test_a_file_without_mailpit_keeps_its_default_and_the_sample_its_way(runtime):
    _, providers = await start(runtime, 1025, providers=[OWN])
    assert providers.default.name == "own"
    assert providers.named("mailpit").enabled
