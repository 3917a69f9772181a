"""`doctor` judges the runtime that the kubelet uses, or else skips the check."""

import json

import pytest

from dra_driver.agent.kubelet.wire import cri_pb2
from dra_driver.tools.diagnosis.reader import DAEMON_SETS
from tests.unit.diagnosis.test_doctor_node import close_node, serving, start_process

USUAL = "/etc/containerd/config.toml"
K3S = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"
RKE2 = "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"
K0S = "/etc/k0s/containerd.toml"
MICROK8S = "/var/snap/microk8s/current/args/containerd.toml"
USUAL_SOCKET = "/run/containerd/containerd.sock"

DOCKERS = 'disabled_plugins = ["cri"]\n'
V2 = 'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\n'
V3 = 'version = 3\n[plugins."io.containerd.cri.v1.runtime"]\n'
ON, OFF = "enable_cdi = true\n", "enable_cdi = false\n"


def write_files(host, files):
    for path, text in files.items():
        host.write(path, text)


def running(host, socket, config):
    status = cri_pb2.StatusResponse(info={"config": json.dumps(config)})
    service = cri_pb2.DESCRIPTOR.services_by_name["RuntimeService"]
    return serving(host.path(socket), service, Status=lambda *_: status)


@pytest.mark.parametrize("runtime", ["containerd://1.7.23-k3s2", "containerd://1.7.24", ""])
def test_k3s_beside_docker_is_judged_by_its_own_config(clinic, rig, runtime):
    clinic.node_has(containerRuntimeVersion=runtime)
    rig.host.write(USUAL, DOCKERS)
    clinic.expect("cdi", "skipped", "can't be seen from here")

    rig.host.write(K3S, V2 + ON)
    clinic.expect("cdi", "ok", f"{K3S} has enable_cdi = true")


@pytest.mark.parametrize(
    ("kubelet", "runtime", "files", "status", "words"),
    [
        ("+k3s1", "1.7.23-k3s2", {USUAL: V2 + OFF}, "skipped", "can't be seen"),
        ("+k3s1", "1.7.23-k3s2", {USUAL: V2 + ON, K3S: V2}, "broken", f"{K3S}.tmpl"),
        ("+k3s1", "1.7.24", {USUAL: V2 + ON}, "ok", USUAL),
        ("", "2.1.5", {USUAL: f"{V3}{'#' * 2**20}\n{OFF}"}, "skipped", "File too large"),
        ("+rke2r1", "2.1.5-k3s1", {K3S: V3, RKE2: V3 + OFF}, "broken", "restart RKE2"),
        (
            "+k0s",
            "1.7.27",
            {
                USUAL: V2,
                K0S: 'version = 2\nimports = ["/run/k0s/containerd-cri.toml"]',
                "/run/k0s/containerd-cri.toml": V2 + ON,
            },
            "ok",
            "/run/k0s/containerd-cri.toml has",
        ),
        (
            "+k0s",
            "2.3.4",
            {
                K0S: 'version = 3\nimports = ["/etc/k0s/containerd.d/*.toml"]',
                "/etc/k0s/containerd.d/a.toml": V3 + OFF,
                "/etc/k0s/containerd.d/b.toml": V3 + "enable_selinux = true",
            },
            "broken",
            "a.toml has enable_cdi = false",
        ),
        ("", "1.7.27", {USUAL: DOCKERS, MICROK8S: V2}, "broken", "containerd-template.toml"),
        (
            "",
            "2.1.5",
            {
                USUAL: V3 + OFF,
                "/etc/cri/containerd.toml": 'version = 3\nimports = ["/etc/cri/conf.d/cri.toml"]',
                "/etc/cri/conf.d/cri.toml": V3 + ON,
            },
            "ok",
            "/etc/cri/conf.d/cri.toml has",
        ),
        ("", "1.7.24", {USUAL: V2, K3S: V2 + ON}, "skipped", "may use k3s or containerd"),
        ("", "1.7.1", {USUAL: V2 + ON}, "broken", "upgrade containerd"),
        ("", "1.7.24", {USUAL: V2.removeprefix("version = 2") + ON}, "broken", "lacks `version"),
        ("", "1.7.24", {USUAL: f"[plugins.cri]\n{ON}"}, "ok", "enable_cdi = true"),
        ("", "2.1.5", {USUAL: V2 + OFF}, "broken", "enable_cdi = false"),
        ("", "2.1.5", {USUAL: V2.replace("2", "3") + OFF}, "ok", "leaves CDI on"),
    ],
)
def test_each_distributions_files_are_read(clinic, rig, kubelet, runtime, files, status, words):
    clinic.node_has(
        kubeletVersion=f"v1.36.0{kubelet}", containerRuntimeVersion=f"containerd://{runtime}"
    )
    write_files(rig.host, files)

    clinic.expect("cdi", status, words)


def test_a_silent_k3s_is_not_judged_by_another_containerd_that_answers(clinic, rig):
    clinic.node_has(containerRuntimeVersion="containerd://2.1.5-k3s1")
    rig.host.write(K3S, V3)

    with running(rig.host, USUAL_SOCKET, {"enableCDI": False}):
        clinic.expect("cdi", "ok", f"{K3S} leaves CDI on")


def test_cri_o_beside_docker_is_not_judged_by_dockers_config(clinic, rig):
    write_files(rig.host, {USUAL: V2 + OFF, "/var/run/crio/crio.sock": ""})

    clinic.expect("cdi", "skipped", "may use containerd or CRI-O", cluster=False)


@pytest.mark.parametrize(
    "flags",
    [
        ["--container-runtime-endpoint", "unix:///var/run/own.sock"],
        ["--config=/etc/kubelet.yaml"],
        ["--config=/etc/overridden.yaml", "--config-dir=/etc/kubelet.d"],
    ],
)
def test_the_kubelets_own_endpoint_beats_every_guess(clinic, rig, flags):
    own = "containerRuntimeEndpoint: unix:///var/run/own.sock"
    write_files(rig.host, {USUAL: V2 + ON, K3S: V2 + ON, "/data/own.toml": V2 + OFF})
    write_files(rig.host, {"/etc/kubelet.yaml": own, "/etc/kubelet.d/10.conf": own})
    rig.host.write("/etc/overridden.yaml", f"containerRuntimeEndpoint: {USUAL_SOCKET}")
    rig.host.path("/var/run").symlink_to("/run")
    start_process(rig.host, 7, "/usr/bin/kubelet", *flags)
    start_process(rig.host, 8, "containerd", "-a", "/run/own.sock", "-c", "/data/own.toml")

    clinic.expect("cdi", "broken", "/data/own.toml has enable_cdi = false")
    with running(rig.host, "/run/own.sock", {"enableCDI": None}):
        clinic.expect("cdi", "ok", "the running containerd has CDI on")


def test_the_kubelet_of_a_cluster_in_a_container_is_not_the_nodes(clinic, rig):
    write_files(rig.host, {USUAL: DOCKERS, K3S: V2 + ON, "/proc/7/status": "NSpid:\t7\t212\n"})
    start_process(rig.host, 7, "kubelet", f"--container-runtime-endpoint=unix://{USUAL_SOCKET}")

    clinic.expect("cdi", "ok", K3S)


@pytest.mark.parametrize(
    ("runtime", "socket", "config"),
    [
        ("containerd://2.1.5", USUAL_SOCKET, {"enableCDI": True, "cdiSpecDirs": ["/run/cdi"]}),
        ("cri-o://1.34.0", "/run/crio/crio.sock", {"crio": {"CDISpecDirs": ["/run/cdi"]}}),
    ],
)
def test_the_charts_cdi_directory_must_be_one_of_the_runtimes(clinic, rig, runtime, socket, config):
    def install_with(directory):
        volumes = [{"name": "cdi", "hostPath": {"path": directory}}]
        rig.api.patch(DAEMON_SETS, pool, {"spec": {"template": {"spec": {"volumes": volumes}}}})

    clinic.node_has(containerRuntimeVersion=runtime)
    pool = clinic.install()
    clinic.agent_pod()
    rig.host.path("/var").mkdir(exist_ok=True)
    rig.host.path("/var/run").symlink_to("../run")

    with running(rig.host, socket, config):
        install_with("/var/run/cdi")
        clinic.expect("cdi", "ok", "CDI")
        install_with("/etc/cdi")
        clinic.expect("cdi", "broken", "reads CDI specs in /run/cdi, and not in /etc/cdi")


def test_a_closed_device_is_fine_if_the_runtime_gives_it_to_the_pods_user(clinic, rig, monkeypatch):
    close_node(rig, "/dev/kvm", 0o600, monkeypatch)
    rig.host.write(K3S, V2 + "device_ownership_from_security_context = true")

    clinic.expect("device-access", "ok", "to the pod's user")
