"""Fills an API server with nodes, their slices, and pods that wait for a scheduler."""

import json
from concurrent.futures import ThreadPoolExecutor

import yaml

from benchmarks.scale.forms import Form, published_by_an_agent
from dra_driver.kube.resources import CLAIMS, CLASSES, NODES, PODS, SLICES
from dra_driver.model.names import Json
from dra_driver.testing.api_client import ApiClient
from tests.support.fixtures import REPOSITORY
from tests.support.rig import HYPERLIGHT

# No controller runs to take the not-ready taint off a new node.
NO_TAINTS = "--disable-admission-plugins=TaintNodesByCondition"
_NAMESPACE = "default"
_WRITERS = 4


def add_nodes(api: ApiClient, form: Form, count: int) -> None:
    """The first node's slices come from an agent. The others get copies under their own names."""
    first = _add_node(api, 0)
    slices = published_by_an_agent(api, first["metadata"]["name"], form) if form.claims else []

    def add(number: int) -> None:
        node = _add_node(api, number)
        for one in slices:
            api.create(SLICES, _moved(one, first, node))

    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(add, range(1, count)))


def add_classes(api: ApiClient) -> None:
    for device_class in _shipped("deviceclasses.yaml"):
        api.create(CLASSES, device_class)


def add_pods(api: ApiClient, form: Form, count: int) -> None:
    add_classes(api)
    (template,) = _shipped("templates/hypervisor.yaml")
    for number in range(count):
        metadata = {"namespace": _NAMESPACE, "name": f"pod-{number}"}
        container: Json = {"name": "main", "image": "none"}
        spec: Json = {"containers": [container]}
        if form.claims:
            api.create(CLAIMS, {"metadata": metadata, "spec": template["spec"]["spec"]})
            spec["resourceClaims"] = [{"name": "vm", "resourceClaimName": metadata["name"]}]
        else:
            container["resources"] = {"limits": {HYPERLIGHT: "1"}}
        api.create(PODS, {"metadata": metadata, "spec": spec})


def _add_node(api: ApiClient, number: int) -> Json:
    room = {"cpu": "64", "memory": "256Gi", "pods": "110", HYPERLIGHT: "2000"}
    status = {"capacity": room, "allocatable": room}
    return api.create(NODES, {"metadata": {"name": f"node-{number:05}"}, "status": status})


def _moved(original: Json, source: Json, target: Json) -> Json:
    metadata = {key: original["metadata"][key] for key in ("name", "ownerReferences")}
    text = json.dumps({"metadata": metadata, "spec": original["spec"]})
    for key in ("name", "uid"):
        text = text.replace(source["metadata"][key], target["metadata"][key])
    return json.loads(text)


def _shipped(name: str) -> list[Json]:
    return list(yaml.safe_load_all((REPOSITORY / "resourceclasses" / name).read_text()))
