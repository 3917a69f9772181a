"""One simulated node in one namespace of an API server, which may be the stand-in or real."""

import itertools
import signal
import socket
import urllib.error
import urllib.request
import uuid

from dra_driver.agent.dra.slices import fields_of
from dra_driver.agent.kubelet.wire.pod_resources_pb2 import PodResources
from dra_driver.kube.resources import CLAIMS, PODS, Resource
from dra_driver.model.names import API_VERSION, DRIVER
from dra_driver.testing.node import SimulatedNode, wait_for

NAMESPACES = Resource("", "namespaces", "v1")
HYPERLIGHT = "hyperlight.dev/hypervisor"
ALONE = {"hypervisor": {"enabled": False}, "domain": {"enabled": False}}  # beside another kind
QUICK = {"rescanInterval": "100ms", "cleanupInterval": "1h"}

_MAX_HELD_PORTS = 100
_held_ports = []


def pod_group(name):
    """An entry of a claim's `reservedFor`, as the scheduler writes it from Kubernetes 1.36."""
    return {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": name, "uid": name}


def uid(api_object):
    return api_object["metadata"]["uid"]


def parameters(kind, **fields):
    return {"apiVersion": API_VERSION, "kind": kind, **fields}


def free_port():
    """It stays bound, so the kernel gives it to no one else while its server is down.

    A server with SO_REUSEADDR can listen on it all the same, as Go's and asyncio's do.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _held_ports.append(holder)
    if len(_held_ports) > _MAX_HELD_PORTS:
        _held_ports.pop(0).close()
    return holder.getsockname()[1]


def page(port, path):
    """The status and the text, or 0 while nothing listens."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
    except OSError:
        return 0, ""


def new_namespace(api):
    name = f"test-{uuid.uuid4().hex[:8]}"
    labels = {"resource.kubernetes.io/admin-access": "true"}
    api.create(NAMESPACES, {"metadata": {"name": name, "labels": labels}})
    return name


class Rig(SimulatedNode):
    def __init__(self, api, namespace=None):
        super().__init__(f"node-{uuid.uuid4().hex[:8]}", api)
        self.api = api
        self.agent = None
        self.pod_uid = str(uuid.uuid4())
        self._numbers = itertools.count()
        if api:
            self.namespace = namespace or new_namespace(api)
            self.node_object = api.create_node(self.name, pods=4)
        self.host.add_hypervisor()
        self.configure()
        self.kubelet.start()

    def configure(self, **keys):
        super().configure(**(QUICK | keys))

    def run(self, *flags, environ=None, **config):
        """Start the agent. With no config keys given, it has the config last set."""
        if config:
            self.configure(**config)
        self._port = free_port()
        address = f"--http-address=127.0.0.1:{self._port}"
        environ = {"POD_UID": self.pod_uid, **(environ or {})}
        self.agent = self.start_agent(address, *flags, environ=environ)
        return self.agent

    def reload(self, **config):
        done = self.agent.log.count("reloaded the config")
        self.configure(**config)
        self.agent.reload()
        self.agent.wait_for_log("reloaded the config", done + 1)

    def stop(self):
        assert self.agent.stop() == 0

    def crash(self):
        """Kill the agent, and remove the dead socket so that `plugin()` waits for the next."""
        self.agent.stop(signal.SIGKILL)
        for path in (self.kubelet.root / "plugins_registry").iterdir():
            path.unlink()

    def http(self, path):
        return page(self._port, path)

    def report(self):
        """The lines of /readyz, in full, as an admin gets them."""
        return self.http(f"/readyz?key={self.pod_uid}")[1]

    def wait_until_ready(self):
        path = f"/readyz?key={self.pod_uid}"
        return wait_for("/readyz", lambda: (found := self.http(path))[0] == 200 and found[1])

    def claim(self, devices, *configs, driver=DRIVER, **metadata):
        """An allocated claim. `devices` maps each request to its device or devices."""
        defaults = {"namespace": self.namespace, "name": f"{self.name}-{next(self._numbers)}"}
        opaque = [{"driver": driver, "parameters": one} for one in configs if "opaque" not in one]
        claim = self.api.create_claim(defaults | metadata, list(devices), opaque)
        return self.api.allocate(claim, self.name, devices, configs, driver)

    def domain(self, name="lab", **spec):
        return self.api.create_domain(self.namespace, name, **spec)

    def domain_claim(self, domain="lab", **metadata):
        config = parameters("DomainConfig", domain=domain)
        return self.claim({"slot": "domain-0"}, config, **metadata)

    def pod(self, name, more_spec=None, **metadata):
        spec = {"nodeName": self.name, "containers": [{"name": "main", "image": "none"}]}
        metadata = {"namespace": self.namespace, "name": name, **metadata}
        return self.api.create(PODS, {"metadata": metadata, "spec": spec | (more_spec or {})})

    def give_to_group(self, claim, *pods):
        """Reserve the claim for a PodGroup, of which the kubelet has these pods."""
        self.api.patch(CLAIMS, claim, {"status": {"reservedFor": [pod_group("ring")]}})
        named = {"claim_namespace": self.namespace, "claim_name": claim["metadata"]["name"]}
        for name in pods:
            listed = PodResources(namespace=self.namespace, name=name)
            listed.containers.add().dynamic_resources.add(**named)
            self.kubelet.pods.append(listed)

    def run_claim(self, claim, driver=DRIVER):
        """Prepare the claim, and give what its container would get."""
        return self.container(self.prepare(claim, driver))

    def published(self, driver=DRIVER):
        """The devices that a scheduler would see, by name: none while the pool is incomplete."""
        specs = [one["spec"] for one in self.api.slices(self.name, driver)]
        pools = {(spec["pool"]["generation"], spec["pool"]["resourceSliceCount"]) for spec in specs}
        if [count for _, count in pools] != [len(specs)]:
            return {}
        return {device["name"]: fields_of(device) for spec in specs for device in spec["devices"]}

    def wait_for_devices(self, names, driver=DRIVER):
        names = set(names)
        wait_for(f"devices {names}", lambda: self.published(driver).keys() == names)
        return self.published(driver)


def owned_by(pod):
    name = pod["metadata"]["name"]
    return [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid(pod), "controller": True}]
