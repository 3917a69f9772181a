"""The chart, installed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .cluster import Cluster, Object
from .commands import REPOSITORY
from .waiting import eventually

CHART = str(REPOSITORY / "helm" / "dra-driver")
NAME = "dra-driver"
NAMESPACE = "dra-driver-test"


def merged(base: Object, overrides: Object) -> Object:
    """As Helm merges values: maps key by key, and anything else replaced."""
    return base | {
        key: merged(base.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in overrides.items()
    }


def is_ready(pod: Object) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


@dataclass(frozen=True)
class Release:
    cluster: Cluster
    values: Object

    def install(self) -> None:
        self._helm("install", self.values)

    def uninstall(self) -> None:
        self.cluster.helm("uninstall", NAME, f"--namespace={NAMESPACE}")

    @contextmanager
    def upgraded(self, overrides: Object) -> Iterator[None]:
        """Start an upgrade. On leaving, go back to the first values and wait for that."""
        try:
            self.upgrade(overrides)
            yield
        finally:
            self._helm("upgrade", self.values)
            self.wait_until_rolled_out()

    def with_pool(self, name: str, overrides: Object) -> Object:
        """The overrides that change one pool, and so restart its agents alone."""
        pools = self.values["pools"]
        return {"pools": [merged(one, overrides) if one["name"] == name else one for one in pools]}

    def upgrade(self, overrides: Object) -> None:
        """For use inside `upgraded`, which undoes it."""
        self._helm("upgrade", merged(self.values, overrides))

    def _helm(self, verb: str, values: Object) -> None:
        flags = [f"--namespace={NAMESPACE}", "--values=-"]
        self.cluster.helm(verb, NAME, CHART, *flags, stdin=json.dumps(values))

    def wait_until_rolled_out(self) -> None:
        for attempt in eventually(180):
            with attempt:
                for daemon_set in self.cluster.items("daemonsets", f"--namespace={NAMESPACE}"):
                    status = daemon_set["status"]
                    wanted = status["desiredNumberScheduled"]
                    assert status.get("observedGeneration") == daemon_set["metadata"]["generation"]
                    assert (
                        status.get("updatedNumberScheduled", 0) == status["numberReady"] == wanted
                    )
                assert not any("deletionTimestamp" in pod["metadata"] for pod in self.agents())
                for deployment in self.cluster.items("deployments", f"--namespace={NAMESPACE}"):
                    assert deployment["status"].get("readyReplicas")

    def agents(self) -> list[Object]:
        selector = "--selector=app.kubernetes.io/component=agent"
        return self.cluster.items("pods", f"--namespace={NAMESPACE}", selector)

    def agent(self, node: str) -> Object:
        """The one agent pod on `node`."""
        pods = [pod for pod in self.agents() if pod["spec"].get("nodeName") == node]
        assert len(pods) == 1
        return pods[0]

    def in_agent(self, node: str, *command: str) -> str:
        name = self.agent(node)["metadata"]["name"]
        return self.cluster.kubectl("exec", f"--namespace={NAMESPACE}", name, "--", *command)

    def logs(self, node: str) -> str:
        name = self.agent(node)["metadata"]["name"]
        return self.cluster.kubectl("logs", f"--namespace={NAMESPACE}", name)

    def replace_agent(self, node: str) -> None:
        """Delete the agent's pod, and wait until its successor is ready."""
        name = self.agent(node)["metadata"]["name"]
        self.cluster.kubectl("delete", "pod", f"--namespace={NAMESPACE}", name)
        for attempt in eventually():
            with attempt:
                assert is_ready(self.agent(node))
