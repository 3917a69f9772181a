"""Member pods, made as the workload controllers and the kubelet would make them."""

from dra_driver.domains.members import MEMBER_LABEL
from dra_driver.kinds.tap.cluster_addresses import CONFIG_MAP
from dra_driver.kube.resources import CLAIMS, CONFIG_MAPS, DOMAINS, PODS
from dra_driver.testing.node import wait_for
from tests.support.rig import owned_by, parameters, uid


def start_controller(rig, *flags):
    """Its Lease is in the test's namespace, so a killed one from another test delays nothing."""
    own = [f"--kubeconfig={rig.kubeconfig}", f"--namespace={rig.namespace}"]
    return rig.start("controller", *own, *flags)


def start_controller_with_its_config_map(rig):
    """The chart makes the object in which the controller publishes the cluster's addresses."""
    rig.api.create(CONFIG_MAPS, {"metadata": {"namespace": rig.namespace, "name": CONFIG_MAP}})
    return start_controller(rig)


def member(rig, domain, name, devices=None, **pod_metadata):
    """A pod on the rig's node, and its allocated claim, which may have further devices."""
    pod, domain_name = rig.pod(name, **pod_metadata), domain["metadata"]["name"]
    config = parameters("DomainConfig", domain=domain_name, uid=uid(domain))
    metadata = {"labels": {MEMBER_LABEL: domain_name}, "ownerReferences": owned_by(pod)}
    claim = rig.claim({**(devices or {}), "slot": "domain-0"}, config, **metadata)
    return pod, reserve(rig, claim, pod) if devices else claim


def reserve(rig, claim, *pods):
    """As the scheduler does for the pods that use the claim. A member's key counts only then."""
    users = [{"resource": "pods", "name": pod["metadata"]["name"], "uid": uid(pod)} for pod in pods]
    return rig.api.patch(CLAIMS, claim, {"status": {"reservedFor": users}})


def give_address(rig, pod, address):
    rig.api.patch(PODS, pod, {"status": {"podIP": address, "podIPs": [{"ip": address}]}})


def report_container(rig, pod, state, field="containerStatuses", last=None, **status):
    container = {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0}
    container |= {"state": state, "lastState": last or {}}
    rig.api.patch(PODS, pod, {"status": {field: [container], **status}})


def start(rig, pod, address):
    give_address(rig, pod, address)
    report_container(rig, pod, {"running": {}}, phase="Running")


def status(rig, domain):
    return rig.api.get(DOMAINS, domain).get("status") or {}


def condition(rig, domain, name):
    return next((c for c in status(rig, domain).get("conditions", []) if c["type"] == name), {})


def indexes(rig, domain):
    return {one["pod"]: one["index"] for one in status(rig, domain).get("members", [])}


def wait_for_indexes(rig, domain, wanted):
    def matches():
        return "members" in status(rig, domain) and indexes(rig, domain) == wanted

    wait_for(f"members {wanted}", matches)
