"""A cluster on the stand-in API server, in whatever state a test describes."""

import itertools
import json
import time
from types import SimpleNamespace

import yaml
from click.testing import CliRunner

from dra_driver.agent.dra.slices import SliceFeatures, device_lists
from dra_driver.cli.kubectl import plugin
from dra_driver.kube import resources
from dra_driver.model.devices import Device, Shared
from dra_driver.model.names import DRIVER
from dra_driver.model.reasons import DEVICES_ANNOTATION, KIND_ANNOTATION
from dra_driver.testing.api_server import Reply
from dra_driver.tools.diagnosis.reader import DAEMON_SETS, DEPLOYMENTS
from tests.support.fixtures import REPOSITORY
from tests.support.rig import uid

NAMESPACE = "ci"
CLASSES = [
    device_class
    for path in (REPOSITORY / "resourceclasses").glob("deviceclasses*.yaml")
    for device_class in yaml.safe_load_all(path.read_text())
]
CLUSTER_WIDE = (resources.NODES, resources.SLICES, resources.CLASSES, *resources.TAINT_RULES)
NO_DEVICES = (
    "0/1 nodes are available: 1 cannot allocate all claims. still not schedulable, preemption: no"
)
READY = {
    "phase": "Running",
    "conditions": [
        {"type": name, "status": "True"} for name in ("PodReadyToStartContainers", "Ready")
    ],
}


def kvm(slots=2, problem=None):
    attributes = {"type": "kvm", "architecture": "amd64"}
    return Device("kvm", "hypervisor", attributes, shared=Shared(slots), problem=problem)


def wish(device_class=DRIVER, *selectors, **more):
    cel = [{"cel": {"expression": selector}} for selector in selectors]
    return {"deviceClassName": device_class, "selectors": cel, **more}


def agent_metadata(pool, kinds):
    return {
        "namespace": "system",
        "labels": {f"{DRIVER}/pool": pool, "app.kubernetes.io/component": "agent"},
        "annotations": {f"{DRIVER}/config": yaml.safe_dump({"kinds": kinds})},
    }


class World:
    def __init__(self, server, home, monkeypatch):
        self.server, self.api, self.home = server, server.client, home
        self.form, self.hidden, self.pages = SliceFeatures(), [], {}
        self._numbers, self._monkeypatch = itertools.count(), monkeypatch
        self.api.write_kubeconfig(home / "kubeconfig")
        server.intercept = self._intercept
        for device_class in CLASSES:
            self.api.create(resources.CLASSES, device_class)

    def serve(self, version, **features):
        self.server.dra_versions = [version] if version else []
        self.api, self.form = self.server.client, SliceFeatures(version, **features)
        self.server.shares, self.server.taints = self.form.shares, self.form.taints

    def be_a_tenant(self, *more):
        """One who may read nothing outside the namespace, nor these resources inside it."""
        self.hidden = [lambda path: f"/namespaces/{NAMESPACE}/" not in path and path.count("/") > 2]
        self.hidden += [lambda path, one=one: f"/{one}" in path for one in more]

    def let_minutes_pass(self, minutes):
        later = SimpleNamespace(time=lambda: time.time() + 60 * minutes)
        self._monkeypatch.setattr("dra_driver.tools.diagnosis.reader.time", later)

    def controller(self, replicas):
        """With the DaemonSet by which it is found."""
        chart = {"app.kubernetes.io/name": "dra-driver"}
        pool = agent_metadata("default", {})
        template = {"metadata": pool, "spec": {"containers": [{}]}}
        metadata = pool | {"labels": pool["labels"] | chart}
        self.add(DAEMON_SETS, "pool", None, metadata, spec={"template": template})
        labels = chart | {"app.kubernetes.io/component": "controller"}
        metadata = {"namespace": "system", "labels": labels}
        self.add(DEPLOYMENTS, "controller", None, metadata, spec={"replicas": replicas})
        for number in range(replicas):
            self.pod(f"controller-{number}", status=READY, metadata=metadata, nodeName="a")

    def _intercept(self, request):
        if any(hides(request.path) for hides in self.hidden):
            return Reply(403, {"message": f"{request.path} is forbidden"})
        pages = (page for end, page in self.pages.items() if request.path.endswith(end))
        return next((Reply(200, page) for page in pages), None)

    def add(self, resource, name, status=None, metadata=None, **body):
        clusterwide = resource in CLUSTER_WIDE
        names = {"name": name} | ({} if clusterwide else {"namespace": NAMESPACE})
        made = self.api.create(resource, {"metadata": names | (metadata or {}), **body})
        return self.api.patch(resource, made, {"status": status}) if status else made

    def node(self, name, *devices, classic=None, listed=None, labels=None, kinds=None, **spec):
        """With a ready agent, unless `kinds` is False."""
        status = {"allocatable": {"pods": "110", **(classic or {})}, "capacity": listed or classic}
        self.add(resources.NODES, name, status, {"labels": labels or {}}, spec=spec)
        lists = device_lists(devices, self.form)
        for entries in lists:
            self.slice(name, entries, count=len(lists))
        if kinds is not False:
            self.agent(name, kinds or {}, conditions=[{"type": "Ready", "status": "True"}])

    def slice(self, pool, entries, count=1, generation=1, driver=DRIVER, reach=None):
        of_pool = {"name": pool, "generation": generation, "resourceSliceCount": count}
        spec = {"driver": driver, "pool": of_pool, "devices": entries} | (
            reach or {"nodeName": pool}
        )
        self.add(resources.SLICES, f"slice-{next(self._numbers)}", spec=spec)

    def agent(self, node, kinds, **status):
        containers = [{"name": "agent", "ports": [{"name": "http", "containerPort": 8080}]}]
        spec = {"nodeName": node, "containers": containers}
        metadata = agent_metadata("default", kinds)
        self.add(resources.PODS, f"agent-{node}", status, metadata, spec=spec)

    def event(self, subject, reason, message, kind="Pod", **metadata):
        number = next(self._numbers)
        about = {"kind": kind, "name": subject["metadata"]["name"], "uid": uid(subject)}
        fields = {
            "type": "Normal" if reason.startswith("Pull") else "Warning",
            "reason": reason,
            "message": message,
            "lastTimestamp": f"2026-{number:04}",
        }
        name = f"event-{-number % 1000}"
        self.add(resources.EVENTS, name, None, metadata, involvedObject=about, **fields)

    def report_ill(self, node, message, namespace="default"):
        subject = {"metadata": {"name": node, "uid": node}}
        key, device = message.partition(":")[0].split()
        codes = {KIND_ANNOTATION: key, DEVICES_ANNOTATION: device}
        self.event(
            subject, "DeviceUnhealthy", message, "Node", namespace=namespace, annotations=codes
        )

    def claim(self, name, *wishes, metadata=None):
        """A wish that is a list stands for alternatives."""

        def request(number, way):
            if isinstance(way, list):
                return {"name": f"r{number}", "firstAvailable": way}
            return {"name": f"r{number}"} | (
                way if self.form.version == "v1beta1" else {"exactly": way}
            )

        requests = list(itertools.starmap(request, enumerate(wishes or [wish()])))
        return self.add(
            resources.CLAIMS, name, None, metadata, spec={"devices": {"requests": requests}}
        )

    def allocate(self, claim, pod, node, *devices, config=(), **more):
        results = [
            {"request": "r0", "driver": DRIVER, "pool": node, "device": device, **more}
            for device in devices
        ]
        here = {"key": "metadata.name", "operator": "In", "values": [node]}
        opaque = [{"opaque": {"driver": DRIVER, "parameters": one}} for one in config]
        allocation = {
            "devices": {"results": results, "config": opaque},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [here]}]},
        }
        users = [{"name": pod["metadata"]["name"], "uid": uid(pod)}] if pod else []
        status = {"allocation": allocation, "reservedFor": users}
        self.api.patch(resources.CLAIMS, claim, {"status": status})

    def hold(self, name, node, *devices, namespace="other", **more):
        claim = self.claim(name, metadata={"namespace": namespace})
        self.allocate(claim, {"metadata": {"name": name, "uid": name}}, node, *devices, **more)

    def pod(
        self, name="it", claim=None, template=None, limits=None, status=None, metadata=None, **spec
    ):
        needs = {"limits": limits or {}}
        if claim or template:
            source = {"resourceClaimName": claim, "resourceClaimTemplateName": template}
            spec["resourceClaims"] = [{"name": "dev", **{k: v for k, v in source.items() if v}}]
            needs["claims"] = [{"name": "dev"}]
        spec.setdefault("containers", [{"name": "main", "resources": needs}])
        return self.add(resources.PODS, name, status or refused(NO_DEVICES), metadata, spec=spec)

    def asking(self, *wishes, **pod):
        """What is said of a pod with one claim for these."""
        name = f"pod-{next(self._numbers)}"
        self.claim(name, *wishes)
        self.pod(name, claim=name, **pod)
        return self.explain(name)

    def limited_to(self, limits, **pod):
        name = f"pod-{next(self._numbers)}"
        self.pod(name, limits=limits, **pod)
        return self.explain(name)

    def run(self, *arguments):
        return self.kubectl_dra("explain", *arguments, "-n", NAMESPACE)

    def kubectl_dra(self, *arguments):
        environ = {"HOME": str(self.home), "KUBECONFIG": str(self.home / "kubeconfig")}
        return CliRunner().invoke(plugin, arguments, env=environ, catch_exceptions=False)

    def explain(self, target="it"):
        done = self.run(target, "-o", "json")
        answer = SimpleNamespace(**json.loads(done.stdout))
        assert done.exit_code == (answer.verdict in ("stuck", "unknown"))
        return answer


def refused(message):
    scheduled = {"type": "PodScheduled", "status": "False", "message": message}
    return {"phase": "Pending", "conditions": [scheduled]}


def in_state(phase="Running", **container):
    return {"phase": phase, "containerStatuses": [{"name": "main", **container}]}


def assert_names(answer, cause, words=""):
    assert (answer.cause, words in f"{answer.summary} {answer.fix}") == (cause, True), answer
