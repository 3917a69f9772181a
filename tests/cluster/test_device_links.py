"""A host device that is a link or a directory, under a real kubelet and container runtime.

Two nodes with the numbers of /dev/null and /dev/zero stand in for serial adapters.
"""

import pytest

from .harness.manifests import example_pod, shipped
from .harness.waiting import eventually

LINK = "/dev/serial/by-id/usb-Example_Radio_R1-if00-port0"
RADIO, OTHER = 3, 5  # the adapters' minor numbers
# Prints what it was given, and ends when it is told to, so that the kubelet starts it again.
SCRIPT = (
    "echo $(stat -c '%T %a %g' /dev/radio) $(ls /dev/cards); "
    "until [ -e /dev/shm/end ]; do sleep 0.2; done; rm /dev/shm/end"
)


def plug(node, *, radio, other, card):
    node.sh(
        f"mkdir -p /dev/serial/by-id /dev/cards; rm -f /dev/ttyUSB[01] /dev/cards/*; "
        f"mknod -m 646 /dev/{radio} c 1 {RADIO}; mknod -m 646 /dev/{other} c 1 {OTHER}; "
        f"chgrp 20 /dev/ttyUSB[01]; mknod /dev/cards/{card} c 1 7; ln -sfn ../../{radio} {LINK}"
    )


@pytest.fixture(params=["classic", "claim"])
def route(request, release, special_node):
    """An entry for that route, as `migrate` writes it."""
    if request.param == "claim":
        request.getfixturevalue("dra")
    paths = [{"path": LINK, "containerPath": "/dev/radio"}, {"path": "/dev/cards"}]
    entry = {"name": f"radio-{request.param}", "pairing": "order", "mode": "host", "paths": paths}
    listed = [entry | {"classicName": "example.com/radio"} if request.param == "classic" else entry]
    pool = {"privileged": False, "config": {"kinds": {"hostDevices": listed}}}
    try:
        with release.upgraded(release.with_pool("special", pool)):
            release.wait_until_rolled_out()
            yield request.param
    finally:
        special_node.sh("rm -rf /dev/serial /dev/cards /dev/ttyUSB[01]")


def test_a_restarted_container_has_the_same_adapter_after_two_swap_their_numbers(
    route, special_node, namespace
):
    plug(special_node, radio="ttyUSB0", other="ttyUSB1", card="card0")
    pod = example_pod("fuse-pod.yaml", name="radio", node=special_node.name, script=SCRIPT)
    pod["spec"]["restartPolicy"] = "Always"
    if route == "claim":
        [template] = shipped("templates/fuse.yaml")
        [wanted] = template["spec"]["spec"]["devices"]["requests"]
        wanted["exactly"]["deviceClassName"] = "radio-claim.dra.hypervisor"
        namespace.create(template)
    else:
        del pod["spec"]["resourceClaims"]
        pod["spec"]["containers"][0]["resources"] = {"limits": {"example.com/radio": 1}}
    namespace.create(pod)
    namespace.running("radio")
    wait_for_output(namespace, f"{RADIO} 646 20 card0")

    plug(special_node, radio="ttyUSB1", other="ttyUSB0", card="card1")
    specs = "/run/cdi/*-claim-*.json" if route == "claim" else "/run/cdi/*-radio-classic.json"
    for attempt in eventually():
        with attempt:
            assert '"/dev/ttyUSB1"' in special_node.sh(f"cat {specs}")
    namespace.sh("radio", "touch /dev/shm/end")

    wait_for_output(namespace, f"{RADIO} 646 20 card1")


def wait_for_output(namespace, expected):
    for attempt in eventually():
        with attempt:
            assert namespace.kubectl("logs", "radio").strip() == expected
