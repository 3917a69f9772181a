"""The files of KEP-5304, read as kubernetes/dynamic-resource-allocation and KubeVirt read them."""

import json
import shutil

from dra_driver.testing.node import wait_for
from tests.support.pci import Bus
from tests.support.rig import uid

ROOT = "/var/run/kubernetes.io/dra-device-attributes"
FILE = "dra.hypervisor-metadata.json"


def documents(path):
    text, found = path.read_text(), []
    while text := text.lstrip():
        document, end = json.JSONDecoder().raw_decode(text)
        found.append(document)
        text = text[end:]
    return found


def test_a_vfio_request_always_has_the_file_and_it_is_rebuilt_from_the_record(rig):
    Bus(rig.host).create().add("0000:3b:00.0", 7)
    vfio = {"serve": "dra", "devices": [{"name": "nic", "addresses": ["0000:3b:00.0"]}]}
    rig.run(kinds={"vfio": vfio})
    annotations = {"resource.kubernetes.io/pod-claim-name": "hardware"}
    claim = rig.claim({"net": "vfio-0000-3b-00-0", "vm": "kvm-0"}, annotations=annotations)

    container = rig.run_claim(claim)

    path = f"{ROOT}/resourceclaimtemplates/hardware/net/{FILE}"
    assert container.mounts.keys() == {path}
    assert "ro" in container.mounts[path]["options"]
    newer, older = written = documents(container.mounted(path))
    assert newer == older | {"apiVersion": "metadata.resource.k8s.io/v1beta1"}
    attributes = rig.wait_for_devices({"vfio-0000-3b-00-0", *rig.published()})["vfio-0000-3b-00-0"]
    device = {"driver": "dra.hypervisor", "pool": rig.name, "name": "vfio-0000-3b-00-0"}
    names = {key: claim["metadata"][key] for key in ("name", "namespace")}
    assert older == {
        "apiVersion": "metadata.resource.k8s.io/v1alpha1",
        "kind": "DeviceMetadata",
        "metadata": {**names, "uid": uid(claim), "generation": 1},
        "podClaimName": "hardware",
        "requests": [{"name": "net", "devices": [device | attributes]}],
    }

    rig.stop()
    shutil.rmtree(container.mounted(path).parent)
    rig.run()
    wait_for("the file", container.mounted(path).exists)
    assert documents(container.mounted(path)) == written
    rig.unprepare(claim)
    assert rig.traces(claim) == []


def test_device_metadata_gives_every_request_a_file_at_a_path_that_tenants_cannot_bend(rig):
    rig.run(deviceMetadata=True)
    annotations = {"resource.kubernetes.io/pod-claim-name": "../../../../../etc"}
    requests = {"one": "kvm-0", "two": ["kvm-1", "kvm-2"]}

    container = rig.run_claim(rig.claim(requests, name="mine", annotations=annotations))

    paths = [f"{ROOT}/resourceclaims/mine/{request}/{FILE}" for request in requests]
    assert [*container.mounts] == paths
    [request] = documents(container.mounted(paths[1]))[0]["requests"]
    assert [device["name"] for device in request["devices"]] == ["kvm-1", "kvm-2"]
