"""Both deployments stay within the connections of a PostgreSQL that nobody has tuned."""

import re
from collections import defaultdict

import pytest

from postroom_cli.operator import COMMAND_CONNECTIONS
from tests.deploy.containers import (
    ARGUMENTS,
    compose_containers,
    connections_outside_the_pool,
    kubernetes_containers,
    pool_size,
)
from tests.deploy.files import DEPLOY, ROOT, compose_services, of_kind

MAX_CONNECTIONS = 100
RESERVED_FOR_SUPERUSERS = 3
# `migrate` runs in one transaction. The two commands are, say, a pipeline's `apply` and an operator's `doctor`.
BESIDE_THE_ROLES = RESERVED_FOR_SUPERUSERS + 1 + 2 * COMMAND_CONNECTIONS
GUIDE = (ROOT / "docs/production.md").read_text()


def per_replica(containers):
    """The forwarder counts too, since a producer's database may be on the same server."""
    listening = connections_outside_the_pool()
    return {role: pool_size(role, containers[role]) + listening[role] for role in ARGUMENTS}


@pytest.fixture
def per_pod(built):
    secret = {"POSTROOM_DATABASE_URL": "postgresql://postgres/postroom"}
    return per_replica(kubernetes_containers(built, secret, defaultdict(str)))


def test_the_overlay_fits_with_two_optional_roles_while_every_role_rolls_out(built, per_pod):
    most = {one["scaleTargetRef"]["name"]: one["maxReplicaCount"] for one in of_kind(built, "ScaledObject").values()}
    totals = {}
    for name, deployment in of_kind(built, "Deployment").items():
        role, replicas = name.removeprefix("postroom-"), most.get(name) or deployment["replicas"]
        totals[role] = (replicas + deployment["strategy"]["rollingUpdate"]["maxSurge"]) * per_pod[role]
        assert re.search(rf"(?m)^\| `{role}` \|.* {per_pod[role]} \| {replicas} \| {totals[role]} \|$", GUIDE)
    total = sum(totals.values()) + BESIDE_THE_ROLES
    assert totals.keys() == ARGUMENTS.keys()
    assert all(total - totals[left_out] <= MAX_CONNECTIONS for left_out in ("smtp", "inbound", "forwarder"))
    assert f"| Total | | | | {total} |" in GUIDE


def test_compose_fits_with_every_profile_and_as_many_dispatchers_as_the_guide_allows(compose_folder, per_pod):
    services = compose_services(compose_folder)
    assert "max_connections" not in str(services["postgres"])
    each = per_replica(compose_containers(services))
    assert each == per_pod
    suggested = re.findall(r"--scale dispatcher=(\d+)", GUIDE + (DEPLOY / "compose/compose.yaml").read_text())
    dispatchers = max(map(int, [*suggested, re.search(r"room for (\d+) dispatchers", GUIDE)[1]]))
    assert sum(each.values()) + (dispatchers - 1) * each["dispatcher"] + BESIDE_THE_ROLES <= MAX_CONNECTIONS
