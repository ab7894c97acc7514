import re
import shutil
import stat
import subprocess
from pathlib import Path

from postroom_cli.configuration_file import read_configuration
from postroom_cli.operator import local_caller
from postroom_core.admin.apply import apply_configuration
from postroom_core.broker.topology import QUEUES
from postroom_core.runtime.settings import BrokerSettings, DatabaseSettings, KeySettings, NetworkSettings
from tests.deploy.containers import ARGUMENTS
from tests.deploy.files import DEPLOY, compose_services, documents

SERVICES = documents("compose/compose.yaml")[0]["services"]
ROLE_SERVICES = {name: service for name, service in SERVICES.items() if service.get("command", [""])[0] == "run"}
STARTED = {name for name, service in ROLE_SERVICES.items() if "profiles" not in service}


def test_every_queue_has_a_consumer_that_starts_by_default():
    assert {queue.role for queue in QUEUES} <= STARTED


def test_every_role_has_a_service_that_can_be_scaled():
    assert {name: service["command"] for name, service in ROLE_SERVICES.items()} == ARGUMENTS
    for service in ROLE_SERVICES.values():
        assert not {"ports", "container_name"} & service.keys()
        assert all(mount["read_only"] for mount in service.get("volumes", []))


def test_the_gateway_and_prometheus_look_where_the_roles_listen():
    ports = NetworkSettings()
    routes = dict(re.findall(r"^ +(\d+) ([\w-]+);", (DEPLOY / "compose/nginx.conf").read_text(), re.MULTILINE))
    assert routes == {str(getattr(ports, f"{role}_port")): role for role in ("api", "webhooks", "smtp", "inbound")}
    (discovery,) = documents("prometheus/prometheus.yaml")[0]["scrape_configs"][0]["dns_sd_configs"]
    assert (set(discovery["names"]), discovery["port"]) == (STARTED, ports.metrics_port)


def test_compose_accepts_the_file_and_the_services_accept_its_settings(compose_folder):
    services = compose_services(compose_folder)
    for role in ARGUMENTS:
        for group in (DatabaseSettings, BrokerSettings, KeySettings, NetworkSettings):
            group.read(services[role]["environment"])
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(mount["source"]).exists() for mount in service.get("volumes", []) if mount["type"] == "bind")


def test_secrets_are_private_and_never_overwritten(compose_folder):
    folder = compose_folder
    written = (folder / ".env").read_text()
    assert stat.S_IMODE((folder / ".env").stat().st_mode) == 0o600
    assert subprocess.run([folder / "write-env"]).returncode == 1
    assert (folder / ".env").read_text() == written
    assert stat.S_IMODE((folder / "tls").stat().st_mode) == 0o700


def test_an_installation_without_a_certificate_gets_one_and_keeps_it(compose_folder):
    shutil.rmtree(compose_folder / "tls")
    certificates = set()
    for _ in range(2):
        subprocess.run([compose_folder / "write-env"])
        certificates.add((compose_folder / "tls/smtp/tls.crt").read_text())
    assert len(certificates) == 1


async def test_the_first_configuration_applies(runtime):
    path = DEPLOY / "compose/configuration/postroom.yaml"
    changes = await apply_configuration(runtime, local_caller(), read_configuration(path), path.parent)
    assert ("add", "provider", "mailpit") in [(change.action, change.kind, change.name) for change in changes]
