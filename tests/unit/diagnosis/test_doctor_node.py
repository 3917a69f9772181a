"""`doctor` on a node: each fault is staged on a simulated host, and must be named with its fix."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import grpc
import pytest

from dra_driver.agent.classic.holders import CHECKPOINT
from dra_driver.agent.kubelet.rpc import handlers, target
from dra_driver.agent.kubelet.wire import cri_pb2, registration_pb2
from dra_driver.infra.files import replace
from dra_driver.infra.state import DriverState
from dra_driver.kinds.registry import load_kind
from dra_driver.kinds.tap.helper_files import HelperFiles
from dra_driver.kube.resources import SLICES
from dra_driver.model.host import Host
from dra_driver.model.names import DRIVER
from dra_driver.sdk.diagnosis import Check, Diagnostics, ok
from dra_driver.testing.host import set_nitro_pool
from dra_driver.testing.kubelet import Kubelet
from dra_driver.testing.node import wait_for
from tests.support.commands import command, every_file
from tests.support.rig import HYPERLIGHT

CONTAINERD = "/etc/containerd/config.toml"
CRI = 'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\n'


@contextmanager
def serving(path, service, **methods):
    path.parent.mkdir(parents=True, exist_ok=True)
    server = grpc.server(ThreadPoolExecutor(1), [handlers(service, **methods)])
    server.add_insecure_port(target(path))
    server.start()
    try:
        yield
    finally:
        server.stop(None).wait()


def start_process(host, pid, *arguments):
    host.write(f"/proc/{pid}/cmdline", "\0".join(arguments) + "\0")


def close_node(rig, path, mode, monkeypatch):
    """A simulated device node is a link to /dev/null, whose mode is not ours to change."""
    node, usual = rig.host.path(path), type(rig.root).stat

    def stat(self, **options):
        found = usual(self, **options)
        changed = (found.st_mode & ~0o777 | mode, *found[1:5], 993, *found[6:])
        return os.stat_result(changed, {"st_rdev": found.st_rdev}) if self == node else found

    monkeypatch.setattr(type(rig.root), "stat", stat)


def test_a_healthy_node_has_no_finding_until_its_agent_stops(clinic, rig):
    rig.host.write(CONTAINERD, f"{CRI}enable_cdi = true\n")
    rig.run(rescanInterval="1h")
    rig.wait_until_ready()
    rig.classic(HYPERLIGHT)
    rig.prepare(rig.claim({"vm": "kvm-0"}))
    before = every_file(rig.kubelet.root)

    done = command(rig, "doctor", apart=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert {line.split()[0] for line in done.stdout.splitlines()[:-2]} == {"ok"}, done.stdout
    assert done.stdout.endswith("\nNo findings.\n")
    assert every_file(rig.kubelet.root) == before

    rig.host.remove("/dev/kvm")
    clinic.expect("slices", "broken", "stale: they offer kvm")
    rig.stop()
    clinic.expect("agents", "warning", "no agent")
    clinic.expect("slices", "broken", "stale: no agent runs")
    clinic.agent_pod()  # so it must be --kubelet-dir that is wrong
    clinic.expect("slices", "skipped", "no agent")


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ("fpu svm", "load the kvm_amd module"),
        ("fpu hypervisor", "turn on nested virtualisation"),
        ("fpu", "turn on virtualisation in the firmware"),
    ],
)
def test_no_hypervisor_gets_the_fix_for_its_processor(clinic, rig, flags, fix):
    rig.host.remove("/dev/kvm")
    rig.host.write("/proc/cpuinfo", f"flags\t: {flags}\n")

    [found] = [one for one in clinic.examine()["findings"] if one["check"] == "devices"]

    assert found["status"] == "broken"
    assert "no hypervisor" in found["message"]
    assert fix in found["fix"]


def test_a_device_with_no_driver_behind_it_is_broken(clinic, rig):
    rig.configure(kinds={"domain": {"enabled": False}})
    rig.host.remove("/sys/class/misc/kvm")

    clinic.expect("devices", "broken", "no driver behind it")


@pytest.mark.parametrize(
    ("runtime", "files", "status", "words"),
    [
        ("containerd://1.7.24", {}, "skipped", "can't be seen from here"),
        ("containerd://1.6.33", {}, "broken", "upgrade containerd"),
        ("cri-o://1.34.0", {CONTAINERD: ""}, "ok", "CRI-O"),
        ("cri-o://1.23.5", {}, "broken", "upgrade CRI-O"),
        ("containerd://1.7.24", {CONTAINERD: "version = 2"}, "broken", "enable_cdi = true"),
        ("containerd://2.1.0", {CONTAINERD: "version = 2"}, "ok", "leaves CDI on"),
        ("", {CONTAINERD: "version = 2"}, "warning", "off until containerd 2.0"),
        ("", {CONTAINERD: f"\ufeff{CRI}enable_cdi = false\r\n"}, "broken", "enable_cdi = false"),
        ("", {CONTAINERD: "[plugins"}, "skipped", "can't be read"),
        (
            "containerd://1.7.24",
            {
                CONTAINERD: f'imports = ["conf.d/*", "config.toml"]\n{CRI}enable_cdi = true',
                "/etc/containerd/conf.d/gpu.toml": f'{CRI}sandbox_image = "pause"',
            },
            "broken",
            "conf.d/gpu.toml does not set enable_cdi",
        ),
    ],
)
def test_cdi_is_judged_by_the_runtimes_version_and_files(clinic, runtime, files, status, words):
    clinic.node_has(containerRuntimeVersion=runtime)
    for path, text in files.items():
        clinic.rig.host.write(path, text)

    clinic.expect("cdi", status, words)


def test_the_running_containerd_beats_its_file_and_without_dra_only_warns(clinic, rig, server):
    rig.host.write(CONTAINERD, f"{CRI}enable_cdi = true")
    status = cri_pb2.StatusResponse(info={"config": '{"enableCDI": false}'})
    service = cri_pb2.DESCRIPTOR.services_by_name["RuntimeService"]

    with serving(rig.host.path("/run/k0s/containerd.sock"), service, Status=lambda *_: status):
        clinic.expect("cdi", "broken", "the running containerd has CDI off")
        server.dra_versions = []
        clinic.expect("cdi", "warning", "the host's owner and mode")


@pytest.mark.parametrize(
    ("cdi", "mode", "status", "words"),
    [
        ("false", 0o660, "broken", "add 993 to the pod's supplementalGroups"),
        ("false", 0o666, "ok", "open to all"),
        ("true", 0o600, "ok", "through CDI"),
        (None, 0o660, "skipped", "if CDI is off"),
        (None, 0o600, "warning", "udev rule"),
    ],
)
def test_a_closed_device_matters_without_cdi(clinic, rig, monkeypatch, cdi, mode, status, words):
    close_node(rig, "/dev/kvm", mode, monkeypatch)
    if cdi:
        rig.host.write(CONTAINERD, f"{CRI}enable_cdi = {cdi}")

    clinic.expect("device-access", status, words)


def test_a_closed_device_that_has_no_cdi_name_warns_even_with_cdi(clinic, rig, monkeypatch):
    set_nitro_pool(rig.host, [])
    rig.configure(kinds={"nitroEnclave": {}})
    rig.host.write(CONTAINERD, f"{CRI}enable_cdi = true")
    close_node(rig, "/dev/nitro_enclaves", 0o660, monkeypatch)

    clinic.expect("device-access", "warning", "/dev/nitro_enclaves is 0:993 0660")


@pytest.mark.parametrize(
    ("runtime", "hook_mode", "status", "words"),
    [
        ("cri-o://1.30.14", None, "broken", "run the agent from its image"),
        ("cri-o://1.31.10", 0o600, "broken", "gives devices to root"),
        ("cri-o://1.32.6-2.rhaos4.19.el9", 0o600, "broken", "with `exec`"),
        ("cri-o://1.33.2", 0o700, "ok", "through CDI"),
        ("cri-o://1.31.11", None, "ok", "through CDI"),
        ("cri-o://1.33.3", 0o600, "warning", "hostUsers: false"),
    ],
)
def test_the_device_hook_matters_most_on_old_cri_o(clinic, rig, runtime, hook_mode, status, words):
    clinic.node_has(containerRuntimeVersion=runtime)
    if hook_mode:
        (rig.state / "hooks").mkdir(parents=True)
        (rig.state / "hooks/dra-device-hook").touch(hook_mode)

    clinic.expect("device-access", status, words)


@pytest.mark.parametrize(
    ("runtime", "status", "words"),
    [
        ("containerd://1.7.15", "broken", "upgrade to containerd 1.7.16"),
        ("cri-o://1.29.9", "broken", "no pod that has tap starts"),
        ("cri-o://1.30.0", "ok", "CRI-O"),
    ],
)
def test_taps_need_a_runtime_that_reads_their_specs(clinic, rig, runtime, status, words):
    clinic.node_has(containerRuntimeVersion=runtime)
    rig.host.add_node("/dev/net/tun")
    rig.configure(kinds={"tap": {}})
    replace(HelperFiles(DriverState(rig.kubelet.root)).classic_firewall, b"{}")

    clinic.expect("cdi", status, words)


def test_a_wrong_root_is_named_with_the_right_one_where_that_shows(clinic, rig):
    wrong = f"--kubelet-dir={rig.root / 'wrong'}"
    clinic.expect("kubelet-root", "broken", "it has no plugins_registry", wrong)

    start_process(rig.host, 7, "/usr/bin/kubelet", "--v=2", "--root-dir", "/data/kubelet")
    clinic.expect("kubelet-root", "broken", "(--kubelet-dir) to /data/kubelet", wrong)

    (k0s := Kubelet(rig.host.path("/var/lib/k0s/kubelet"))).start()
    try:
        clinic.expect("kubelet-root", "broken", "(--kubelet-dir) to /var/lib/k0s/kubelet", wrong)
    finally:
        k0s.stop()
    assert not (rig.root / "wrong").exists()


def test_a_silent_kubelet_and_a_wrong_classic_directory_are_named(clinic, rig):
    clinic.expect("kubelet-root", "broken", "devicePluginDir", f"--device-plugin-dir={rig.root}")
    rig.kubelet.stop()
    clinic.expect("kubelet-root", "broken", "no kubelet answers")


def test_another_plugin_is_told_from_our_agent_on_either_route(clinic, rig):
    with closing(socket.socket(socket.AF_UNIX)) as rival:
        rival.bind(str(rig.kubelet.root / "device-plugins" / "hyperlight.sock"))
        rival.listen(1000)
        clinic.expect("rivals", "broken", f"another plugin serves {HYPERLIGHT}")
        clinic.install()
        clinic.agent_pod()
        rig.run().wait_for_log("standing by")
        rig.wait_until_ready()
        assert clinic.expect_from_afar("rivals", "broken", HYPERLIGHT)["nodes"] == [rig.name]
    rig.classic(HYPERLIGHT)
    rig.plugin()
    clinic.expect("rivals", "ok", HYPERLIGHT)

    checkpoint = rig.kubelet.root / "device-plugins" / CHECKPOINT
    checkpoint.write_text(json.dumps({"Data": {"RegisteredDevices": {HYPERLIGHT: ["theirs"]}}}))
    clinic.expect("rivals", "broken", "with ids theirs")
    checkpoint.unlink()

    info = registration_pb2.PluginInfo(type="DRAPlugin", name=DRIVER)
    service = registration_pb2.DESCRIPTOR.services_by_name["Registration"]
    with serving(rig.kubelet.root / "plugins_registry/x.sock", service, GetInfo=lambda *_: info):
        clinic.expect("rivals", "broken", f"registers the driver {DRIVER}")


@pytest.mark.apart
def test_refused_slices_are_named_with_the_reason_where_the_agent_can_be_asked(clinic, rig):
    clinic.refuse = lambda r: r.method == "POST" and r.path.endswith(SLICES.plural) and "no room"
    rig.run()
    wait_for("the refusal", lambda: "no room" in rig.http("/readyz")[1])
    address = next(word for word in rig.agent.process.args if word.startswith("--http-address"))

    clinic.expect("slices", "broken", "no slice offers domain, kvm")
    clinic.expect("slices", "broken", "no room", address)
    clinic.expect("agents", "broken", f"not ready ({DRIVER}: no room", address)
    clinic.install()
    clinic.agent_pod(ready=False)
    assert clinic.expect_from_afar("slices", "broken", "no room")["nodes"] == [rig.name]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("abc.json.unreadable", "{", "was set aside"),
        ("abc.json", "{", "the ResourceClaim with UID abc"),
        ("abc.json", '{"format": 99}', "run the newer release again"),
    ],
)
def test_a_record_that_can_not_be_used_is_named_and_left_alone(clinic, rig, name, content, words):
    (record := rig.state / "claims" / name).parent.mkdir(parents=True)
    record.write_text(content)

    assert str(record) in clinic.expect("records", "broken", words)["message"]
    assert record.read_text() == content


@pytest.mark.parametrize(
    ("domain", "status"), [("container_t", "broken"), ("spc_t", "ok"), (None, "skipped")]
)
def test_selinux_is_in_the_way_of_a_confined_agent(clinic, rig, monkeypatch, domain, status):
    rig.host.write("/sys/fs/selinux/enforce", "1")
    read = Host.read  # whatever label these tests themselves run under
    monkeypatch.setattr(Host, "read", lambda host, p: None if "self" in p else read(host, p))
    if domain:
        start_process(rig.host, 9, "/opt/bin/python3", "/opt/bin/dra-driver", "run")
        rig.host.write("/proc/9/attr/current", f"system_u:system_r:{domain}:s0:c1,c2\0")

    clinic.expect("selinux", status, "spc_t")

    rig.host.write("/sys/fs/selinux/enforce", "0")
    clinic.expect("selinux", "ok", "not enforcing")


def test_selinux_is_in_the_way_of_domain_files_that_pods_may_not_read(clinic, rig, monkeypatch):
    rig.host.write("/sys/fs/selinux/enforce", "1")
    DriverState(rig.kubelet.root).holds.share("domain.abc", "claim")
    monkeypatch.setattr(os, "getxattr", lambda *_: b"system_u:object_r:container_var_lib_t:s0\0")

    assert "restorecon" in clinic.results("selinux")[-1]["fix"]


def test_the_kinds_checks_have_one_place_and_order_whatever_the_config_says(clinic, rig):
    rig.configure(kinds={"vfio": {"serve": "dra"}, "tap": {}})

    names = list(dict.fromkeys(one["check"] for one in clinic.examine()["checks"]))

    assert names[-5:] == ["device-access", "taps", "memlock", "records", "selinux"]


def test_a_bug_in_a_kinds_check_skips_only_that_check(clinic, rig, monkeypatch):
    async def buggy(node):
        return [ok(node.settings.no_such_setting)]

    async def sound(node):
        return [ok(f"the host is {node.host.root}")]

    class Checks(Diagnostics):
        checks = (Check("buggy", buggy), Check("sound", sound))

    monkeypatch.setattr(load_kind("hypervisor"), "diagnostics", Checks())

    clinic.expect("buggy", "skipped", "no_such_setting")
    clinic.expect("sound", "ok", str(rig.host.root))


def test_with_no_config_it_goes_by_that_of_the_nodes_agent(clinic, rig):
    clinic.install(kinds={"hypervisor": {"enabled": False}, "domain": {"enabled": False}, "vm": {}})
    clinic.agent_pod()

    clinic.expect("devices", "broken", "vm offers nothing", "--config=")


def test_a_node_is_still_checked_with_no_cluster_or_one_that_is_down(clinic, rig, server):
    (rig.root / ".kube").mkdir()
    (rig.root / ".kube" / "config").write_text(rig.kubeconfig.read_text())
    asked = len(server.requests)

    alone = {one["check"]: one["status"] for one in clinic.examine(cluster=False)["checks"]}

    assert len(server.requests) == asked
    assert [alone[name] for name in ("cluster", "rbac", "devices")] == ["skipped", "skipped", "ok"]
    clinic.expect("cluster", "broken", "--node-name", "--node-name=other")
    server.stop()
    clinic.expect("cluster", "broken", "no answer from the API server")
