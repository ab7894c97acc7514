from urllib.parse import urlsplit

import pytest

from postroom_core.broker.topology import QUEUES
from postroom_core.runtime.settings import NetworkSettings
from tests.deploy.containers import ARGUMENTS
from tests.deploy.files import container_of, documents, of_kind


def test_every_queue_has_a_consumer_in_the_base():
    files = documents("kubernetes/base/kustomization.yaml")[0]["resources"]
    deployments = of_kind([one for file in files for one in documents(f"kubernetes/base/{file}")], "Deployment")
    running = [container_of(deployment)["args"] for deployment in deployments.values() if deployment["replicas"]]
    for queue in QUEUES:
        assert ARGUMENTS[queue.role] in running


def test_every_role_is_probed_on_its_metrics_port(built):
    containers = [container_of(deployment) for deployment in of_kind(built, "Deployment").values()]
    assert sorted(container["args"] for container in containers) == sorted(ARGUMENTS.values())
    for container in containers:
        assert {"name": "metrics", "containerPort": NetworkSettings().metrics_port} in container["ports"]
        assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": "metrics"}
        assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "metrics"}


def test_every_pod_is_confined_and_gets_no_setting_from_a_service(built):
    jobs = of_kind(built, "Job")
    assert container_of(jobs["postroom-migrate"])["args"] == ["migrate"]
    for workload in (of_kind(built, "Deployment") | jobs).values():
        pod = workload["template"]["spec"]
        assert pod["enableServiceLinks"] is False
        assert pod["securityContext"]["runAsNonRoot"]
        assert container_of(workload)["securityContext"]["readOnlyRootFilesystem"]


@pytest.mark.parametrize("role", ["api", "webhooks", "smtp", "inbound"])
def test_a_service_leads_to_its_role_alone(built, role):
    service = of_kind(built, "Service")[f"postroom-{role}"]
    (chosen,) = [
        container_of(deployment)
        for deployment in of_kind(built, "Deployment").values()
        if service["selector"].items() <= deployment["template"]["metadata"]["labels"].items()
    ]
    assert chosen["args"] == ["run", role]
    port = {"name": service["ports"][0]["targetPort"], "containerPort": getattr(NetworkSettings(), f"{role}_port")}
    assert port in chosen["ports"]


def test_scalers_own_the_replicas_of_every_consumer_and_keep_one(built):
    scalers = {scaler["scaleTargetRef"]["name"]: scaler for scaler in of_kind(built, "ScaledObject").values()}
    unpinned = {name for name, deployment in of_kind(built, "Deployment").items() if "replicas" not in deployment}
    assert scalers.keys() == unpinned == {f"postroom-{queue.role}" for queue in QUEUES}
    assert all(scaler["minReplicaCount"] >= 1 for scaler in scalers.values())
    watched = {trigger["metadata"]["queueName"] for trigger in scalers["postroom-enqueue"]["triggers"]}
    assert watched == {queue.name for queue in QUEUES if queue.routing_key}


def test_the_prometheus_that_the_scalers_ask_is_told_to_scrape_every_role(built):
    triggers = [trigger for scaler in of_kind(built, "ScaledObject").values() for trigger in scaler["triggers"]]
    asked = [trigger["metadata"] for trigger in triggers if trigger["type"] == "prometheus"]
    # The Operator gives every Prometheus that it runs this Service, and scrapes what a monitor selects.
    assert {urlsplit(one["serverAddress"]).hostname.partition(".")[0] for one in asked} == {"prometheus-operated"}
    assert {one["ignoreNullValues"] for one in asked} == {"false"}
    (monitor,) = of_kind(built, "PodMonitor").values()
    (endpoint,) = monitor["podMetricsEndpoints"]
    for deployment in of_kind(built, "Deployment").values():
        assert monitor["selector"]["matchLabels"].items() <= deployment["template"]["metadata"]["labels"].items()
        port = {"name": endpoint["port"], "containerPort": NetworkSettings().metrics_port}
        assert port in container_of(deployment)["ports"]
