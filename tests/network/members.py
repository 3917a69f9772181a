"""Domains with a network, and their members' pods."""

import base64
import json
import os
import shutil
import subprocess

from dra_driver.domains.members import MEMBER_LABEL, mac_address
from dra_driver.kube.resources import CLAIMS, DOMAINS
from dra_driver.testing.node import wait_for
from tests.network import wireguard_go
from tests.network.hosts import Pod
from tests.network.wireguard_go import LINK
from tests.support.rig import owned_by, parameters, uid


class MemberPod(Pod):
    """Where the kernel has no WireGuard, wireguard-go waits here for the helper's settings."""

    def __init__(self, directory, node, **options):
        super().__init__(directory, node, **options)
        self._in_run, self.stand_in = [], None
        if wireguard_go.is_needed():
            self._run = wireguard_go.run_directory(directory, self.path)
            self._run.mkdir()
            self._in_run = wireguard_go.with_run(self._run)
            command = [*self.enter, *self._in_run, "wireguard-go", "--foreground", LINK]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self.stand_in = subprocess.Popen(command, **quiet)
            wait_for("wireguard-go", (self._run / f"wireguard/{LINK}.sock").exists)

    def wg(self, *arguments, stdin=None):
        return self.run(*self._in_run, "wg", *arguments, stdin=stdin)

    def of_peers(self, column):
        """A column of `wg show`, by the peers' keys."""
        return dict(line.split("\t", 1) for line in self.wg("show", LINK, column).splitlines())

    def close(self):
        if self.stand_in and self.stand_in.poll() is None:
            self.stand_in.kill()
            self.stand_in.wait()
            shutil.rmtree(self._run)
        super().close()


class Segment:
    """A Domain with a network. The test writes its status, as the controller would."""

    def __init__(self, node, subnet="198.19.0.0/24"):
        self._node, self.domain = node, node.domain(network={"subnet": subnet})
        self.members, self.claims = {}, {}

    def publish(self):
        status = {"members": list(self.members.values())}
        self._node.rig.api.patch(DOMAINS, self.domain, {"status": status})

    def list_member(self, index, pod_uid="absent", **fields):
        name, mac = (
            f"{self.domain['metadata']['name']}-{index}",
            mac_address(uid(self.domain), index),
        )
        self.members[index] = {"index": index, "pod": name, "podUID": pod_uid, "mac": mac, **fields}

    def list_absent_members(self, indexes):
        """They have keys, and addresses to which the node has no route."""
        for index in indexes:
            key = base64.b64encode(os.urandom(32)).decode()
            self.list_member(
                index, address=f"198.18.{128 + index // 256}.{index % 256}", publicKey=key
            )

    def prepare(self, index, owner=None, **config):
        rig, name = self._node.rig, self.domain["metadata"]["name"]
        owner = owner or rig.pod(f"{name}-{index}")
        self.list_member(index, uid(owner))
        self.publish()
        configs = parameters("DomainConfig", domain=name), parameters("TapConfig", **config)
        metadata = {"labels": {MEMBER_LABEL: name}, "ownerReferences": owned_by(owner)}
        self.claims[index] = rig.claim({"net": "tap-0", "slot": "domain-0"}, *configs, **metadata)
        return rig.run_claim(self.claims[index])

    def give_tap(self, index, container, pod=None, **pod_options):
        """Give the member a sandbox and its tap, but don't publish its address and key yet."""
        pod = pod or self._node.pod(MemberPod, **pod_options)
        self._node.start_container(pod, container)
        key = pod.wg("show", LINK, "public-key").strip()
        wait_for("the key in the claim", lambda: key in json.dumps(self.claim_status(index)))
        self.members[index] |= {"address": pod.address, "publicKey": key}
        return pod

    def start(self, index, container, pod=None, **pod_options):
        pod = self.give_tap(index, container, pod, **pod_options)
        return pod, self._node.boot(pod, container)

    def join(self, index, **config):
        pod, guest = self.start(index, self.prepare(index, **config))
        self.publish()
        return pod, guest

    def claim_status(self, index):
        return self._node.rig.api.get(CLAIMS, self.claims[index])["status"]


def wait_for_peers(pod, *peers):
    """Wait until the pod's tunnel has the keys of exactly these pods."""
    keys = {peer.wg("show", LINK, "public-key").strip() for peer in peers}
    wait_for("the tunnel's peers", lambda: pod.of_peers("endpoints").keys() == keys)


def wait_for_each_other(*members):
    """Wait until each of these pods and guests has shaken hands with the rest."""
    pods = [pod for pod, _ in members]
    for pod in pods:
        wait_for_peers(pod, *(other for other in pods if other is not pod))
    for pod in pods:
        times = pod.of_peers
        wait_for("handshakes", lambda times=times: "0" not in times("latest-handshakes").values())
