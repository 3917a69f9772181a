"""Metrics and Events, from an agent that has only the chart's rights."""

import pytest

from tests.support.scraping import samples

from .harness.release import NAMESPACE
from .harness.waiting import eventually


@pytest.mark.usefixtures("kvm")
def test_ill_health_shows_in_the_metrics_and_on_the_node(cluster, release, node):
    pod = release.agent(node.name)["metadata"]["name"]

    def unhealthy():
        path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod}:8080/proxy/metrics"
        wanted = "dra_driver_devices", {"kind": "hypervisor", "health": "unhealthy"}
        found = samples(cluster.kubectl("get", f"--raw={path}"))
        return [one.value for one in found if (one.name, one.labels) == wanted]

    for attempt in eventually():  # an earlier test may have only just put the device back
        with attempt:
            assert unhealthy() == [0]

    with node.without_device("/dev/kvm"):
        for attempt in eventually():
            with attempt:
                assert unhealthy() == [1]
                assert "DeviceUnhealthy" in cluster.kubectl("describe", "node", node.name)

    for attempt in eventually():
        with attempt:
            assert unhealthy() == [0]
            assert cluster.allocatable(node.name)
