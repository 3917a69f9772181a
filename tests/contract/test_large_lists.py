"""The commands skip parts of the lists of pods and slices, and must lose nothing else."""

import asyncio
import json
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest
from msgspec import to_builtins

from dra_driver.kube.connection import connect_as_user
from dra_driver.kube.resources import SLICES
from dra_driver.tools.diagnosis.reader import PODS, Reader
from dra_driver.tools.diagnosis.slices import Slice
from tests.support.rig import new_namespace

POD_SPEC = {"containers": [{"name": "main", "image": "none"}]}


@pytest.fixture
def read(api, tmp_path):
    api.write_kubeconfig(kubeconfig := tmp_path / "kubeconfig")

    async def ask(question):
        async with connect_as_user(str(kubeconfig), None, {}) as cluster:
            return await question(Reader(cluster))

    return lambda question: asyncio.run(ask(question))


def test_a_listed_pod_has_what_the_commands_read(api, read):
    namespace = new_namespace(api)
    metadata = {
        "namespace": namespace,
        "generateName": "vm-",
        "labels": {"app": "vm"},
        "annotations": {"note": 'Zoë said "\u2028\U0001f600"'},
        "finalizers": ["example.com/hold"],
        "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u"}],
    }
    api.delete(PODS, api.create(PODS, {"metadata": metadata, "spec": POD_SPEC}))

    [pod] = read(lambda reader: reader.list(PODS, namespace))

    assert pod.is_being_deleted
    assert pod.metadata.labels == metadata["labels"]
    assert pod.metadata.annotation("note") == metadata["annotations"]["note"]
    assert pod.metadata.finalizers == metadata["finalizers"]
    assert [(owner.kind, owner.name) for owner in pod.metadata.owners] == [("Job", "j")]
    assert [container.name for container in pod.containers] == ["main"]


def send(api, method, pod, text=""):
    """The body and the answer are too deep for Python's JSON module, so both stay text."""
    headers = {"Authorization": f"Bearer {api.token}"}
    headers |= {"Content-Type": "application/merge-patch+json"} if text else {}
    tls = ssl.create_default_context(cafile=api.ca)
    with closing(HTTPSConnection(api.url.removeprefix("https://"), context=tls)) as connection:
        connection.request(method, api.path_of(PODS, pod), text, headers)
        return connection.getresponse().read().decode()


@pytest.mark.parametrize(
    "fields", ['{"f:\\ud800":{}}', '{"f:a":' * 3000 + "{}" + "}" * 3000], ids=["surrogate", "deep"]
)
def test_managed_fields_that_a_tenant_wrote_do_not_break_the_list(api, read, fields):
    namespace = new_namespace(api)
    pod = api.create(PODS, {"metadata": {"namespace": namespace, "name": "vm"}, "spec": POD_SPEC})
    entry = pod["metadata"]["managedFields"][0] | {"manager": "tenant", "fieldsV1": "FIELDS"}
    patch = json.dumps({"metadata": {"managedFields": [entry]}}).replace('"FIELDS"', fields)

    try:
        assert '"manager":"tenant"' in send(api, "PATCH", pod, patch)
        [listed] = read(lambda reader: reader.list(PODS, namespace))
    finally:
        send(api, "DELETE", pod)
    assert listed.uid == pod["metadata"]["uid"]
    assert [container.name for container in listed.containers] == ["main"]


def test_only_devices_with_equal_fields_share_a_group(api, read):
    kvm = {"attributes": {"kind": {"string": "kvm"}, "nested": {"bool": True}}}
    other = {"attributes": {"kind": {"string": "kvm"}, "nested": {"bool": False}}}
    sized = kvm | {"capacity": {"memory": {"value": "1Gi"}}}
    devices = {"a": kvm, "b": other, "c": kvm, "d": sized, "e": {}}
    spec = {"driver": "lists.example.com", "nodeName": "lists"}
    spec["pool"] = {"name": "lists", "generation": 1, "resourceSliceCount": 2}
    entries = [{"name": name, **fields} for name, fields in devices.items()]
    api.create(SLICES, {"metadata": {"name": "lists-1"}, "spec": spec | {"devices": entries}})
    api.create(SLICES, {"metadata": {"name": "lists-2"}, "spec": spec})

    full, empty = read(
        lambda reader: reader.collect(SLICES, Slice.of, fields="spec.nodeName=lists")
    )

    assert [(group.names, to_builtins(group.fields)) for group in full.groups] == [
        (["a", "c"], kvm),
        (["b"], other),
        (["d"], sized),
        (["e"], {}),
    ]
    assert (to_builtins(full.spec), to_builtins(empty.spec), empty.groups) == (spec, spec, [])
