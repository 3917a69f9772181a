"""A simulated node in a cluster that has what `doctor` asks about, and is healthy at first."""

import json

import yaml

from dra_driver.kube.resources import CLASSES, NODES, PODS
from dra_driver.model.names import DRIVER
from dra_driver.testing.api_server import Reply
from dra_driver.tools.diagnosis.reader import DAEMON_SETS
from tests.support.commands import command
from tests.support.fixtures import REPOSITORY


def labels_of(chart, component):
    pool = {f"{DRIVER}/pool": "default"} if component == "agent" else {}
    return {"app.kubernetes.io/name": chart, "app.kubernetes.io/component": component, **pool}


class Clinic:
    def __init__(self, rig, server):
        self.rig, self.server = rig, server
        self.version = "v1.36.0"
        self.chart = "dra-driver"
        self.denied = set()  # the agent's rights, as (verb, plural)
        self.refuse = lambda request: None  # why a request is forbidden
        self.said = {}  # by node, the checks on the /status of an agent that is not running
        self._agent_uids = set()
        server.intercept = self._answer
        self.node_has(kubeletVersion="v1.36.0", containerRuntimeVersion="containerd://1.7.24")
        for name in (DRIVER, f"kvm.{DRIVER}", f"domain.{DRIVER}"):
            rig.api.create(CLASSES, {"metadata": {"name": name}})

    def node_has(self, **info):
        self.rig.api.patch(NODES, self.rig.node_object, {"status": {"nodeInfo": info}})

    def install(self, status=None, **config):
        annotations = {f"{DRIVER}/config": json.dumps(config)}
        metadata = {"labels": labels_of(self.chart, "agent"), "annotations": annotations}
        spec = {"serviceAccountName": "agent", "containers": [{}]}
        pool = self._create(DAEMON_SETS, "pool", {"template": {"metadata": metadata, "spec": spec}})
        return self.rig.api.patch(DAEMON_SETS, pool, {"status": status or {}})

    def install_tap_helper(self):
        labels = labels_of(self.chart, "tap-helper") | {f"{DRIVER}/pool": "default"}
        self._create(DAEMON_SETS, "pool.tap-helper", {}, labels)

    def agent_pod(self, node=None, *, ready=True, waiting=None):
        node = node or self.rig.name
        if node != self.rig.name:
            self.rig.api.create_node(node)
        container = {"ports": [{"name": "http", "containerPort": 8080}]}
        pod = self._create(PODS, node, {"nodeName": node, "containers": [container]})
        self._agent_uids.add(pod["metadata"]["uid"])
        state = {"waiting": {"reason": waiting}} if waiting else {"running": {}}
        status = {
            "phase": "Running",
            "containerStatuses": [{"state": state}],
            "conditions": [{"type": "Ready", "status": str(ready and not waiting)}],
        }
        return self.rig.api.patch(PODS, pod, {"status": status})

    def pending_pod(self, chart, component):
        self._create(
            PODS, f"{chart}-{component}", {"containers": [{}]}, labels_of(chart, component)
        )

    def examine(self, *arguments, **options):
        done = command(self.rig, "doctor", "-o", "json", *arguments, **options)
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        is_broken = any(one["status"] == "broken" for one in report["findings"])
        assert (done.returncode, report["healthy"]) == (int(is_broken), not is_broken)
        assert all(one["fix"] for one in report["findings"])
        return report

    def results(self, check, *arguments, **options):
        every = self.examine(*arguments, **options)["checks"]
        return [one for one in every if one["check"] == check]

    def expect(self, check, status, words, *arguments, **options):
        """The check's one result."""
        [result] = self.results(check, *arguments, **options)
        assert result["status"] == status, result
        assert words in f"{result['message']} {result['fix']}"
        return result

    def expect_among(self, check, status, words, *arguments, **options):
        """The one result of the check that has this status."""
        results = self.results(check, *arguments, **options)
        [result] = [each for each in results if each["status"] == status]
        assert words in f"{result['message']} {result['fix']}"
        return result

    def expect_from_afar(self, check, status, words):
        return self.expect(check, status, words, "--cluster", flags=False)

    def _create(self, resource, name, spec, labels=None):
        labels = labels or labels_of(self.chart, "agent")
        metadata = {"namespace": "drivers", "name": name, "labels": labels}
        return self.rig.api.create(resource, {"metadata": metadata, "spec": spec})

    def _answer(self, request):
        if reason := self.refuse(request):
            return Reply(403, {"message": reason})
        if request.path == "/version":
            return Reply(200, {"gitVersion": self.version})
        if request.path.startswith("/openapi/v3/"):
            crd = yaml.safe_load((REPOSITORY / "helm/dra-driver/files/domains.yaml").read_text())
            schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
            return Reply(200, {"components": {"schemas": {"v1alpha1.Domain": schema}}})
        if request.path.endswith("subjectaccessreviews"):
            asked = request.body["spec"]["resourceAttributes"]
            allowed = (asked["verb"], asked["resource"]) not in self.denied
            return Reply(201, {"status": {"allowed": allowed}})
        if request.path.endswith(":8080/proxy/status"):
            node = request.path.split("/")[-3].partition(":")[0]
            if node in self.said:
                return Reply(200, {"checks": self.said[node]})
            key = self.rig.pod_uid if request.query.get("key") in self._agent_uids else ""
            code, text = self.rig.http(f"/status?key={key}") if self.rig.agent else (0, "")
            return Reply(200, json.loads(text)) if code == 200 else Reply(503, {})
        return None
