"""`dra-driver clear-node`, on what real agents have left behind."""

import json
import os
import signal
import socket
from contextlib import ExitStack

import pytest

from dra_driver.agent.kubelet.wire import pod_resources_pb2
from dra_driver.kinds.nvidia.compute_domain.channel import LABEL
from dra_driver.kube.resources import CLAIMS, NODES, PODS, SLICES
from dra_driver.testing.api_server import Reply
from dra_driver.testing.kind_demos import KIND_DEMOS
from tests.support.commands import command
from tests.support.nvml.driver import FakeDriver
from tests.support.nvml.hardware import Gpu, Mig
from tests.support.rig import HYPERLIGHT, uid

from .test_compute_domain import NVIDIA, claim_for, compute_domain, label, start
from .test_slices import DOMAIN_SLOTS, KVM


def clear(rig, *flags, cluster=True):
    given = [f"--node-name={rig.name}", f"--kubelet-dir={rig.kubelet.root}"]
    given += [f"--cdi-dir={rig.cdi_dir}", *flags]
    return command(rig, "clear-node", *given, flags=False, cluster=cluster)


def everything(rig):
    """Each path that is not the kubelet's own, with a file's content."""
    return {
        str(path.relative_to(rig.root)): path.is_file() and path.read_bytes()
        for top in (rig.kubelet.root, rig.cdi_dir)
        for path in top.rglob("*")
        if path.parent != rig.kubelet.root and not path.name.startswith("kubelet")
    }


def assert_refused(rig, reason, *flags, cluster=True):
    before = everything(rig), rig.api.slices(rig.name)
    done = clear(rig, *flags, cluster=cluster)
    assert done.returncode == 1
    assert reason in done.stderr
    assert (everything(rig), rig.api.slices(rig.name)) == before


def freeze(agent):
    """So that any change to the node is the command's."""
    agent.process.send_signal(signal.SIGSTOP)
    os.waitpid(agent.process.pid, os.WUNTRACED)


def bind(path, stack):
    """A socket that nothing answers on, unless the caller listens."""
    bound = stack.enter_context(socket.socket(socket.AF_UNIX))
    bound.bind(str(path))
    return bound


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


@pytest.fixture
def served(rig):
    """A prepared claim for a domain, on a node whose agent still runs."""
    rig.run()
    rig.domain()
    claim = rig.domain_claim()
    rig.prepare(claim)
    rig.classic(HYPERLIGHT)
    rig.wait_for_devices(KVM + DOMAIN_SLOTS)
    return claim


@pytest.fixture
def left(rig, served):
    """The same, after a kill: the sockets stay too."""
    rig.agent.stop(signal.SIGKILL)
    return served


@pytest.mark.apart
def test_a_dry_run_lists_what_the_real_one_then_removes(rig, left):
    before = everything(rig), rig.api.slices(rig.name)

    planned = json.loads(clear(rig, "--dry-run", "-o", "json").stdout)
    assert (everything(rig), rig.api.slices(rig.name)) == before
    done = json.loads(clear(rig, "-o", "json").stdout)

    assert (planned["cleared"], planned["refusals"]) == (False, [])
    assert done == planned | {"cleared": True}
    types = {trace["type"] for trace in done["traces"]}
    assert types == {"ResourceSlice", "socket", "CDI spec", "state"}
    assert (everything(rig), rig.api.slices(rig.name)) == ({}, [])
    again = clear(rig)
    assert (again.returncode, again.stdout) == (0, f"Nothing of the driver's is on {rig.name}.\n")


def test_an_earlier_agents_indented_spec_is_ours_too(rig):
    spec = {"cdiVersion": "0.3.0", "devices": [{"name": "kvm"}], "kind": HYPERLIGHT}
    rig.cdi_dir.mkdir()
    (rig.cdi_dir / "hyperlight.json").write_text(json.dumps(spec, indent=2) + "\n")

    assert (clear(rig).returncode, everything(rig)) == (0, {})


@pytest.mark.parametrize(
    "name",
    [
        "hyperlight.json.tmp",
        "dra.hypervisor-host-fuse.json",
        "dra.hypervisor-claim-1234.json",
        f"{NVIDIA}-claim-1234.json",
    ],
)
def test_a_half_written_spec_goes_under_a_name_that_only_we_use(rig, name):
    rig.cdi_dir.mkdir()
    for one in (name, "hyperlight.json", "other.json.tmp"):
        (rig.cdi_dir / one).write_text('{"cdiVersion": "0.3.0", "dev')

    assert clear(rig).returncode == 0

    assert everything(rig).keys() == {"cdi/hyperlight.json", "cdi/other.json.tmp"}


@pytest.mark.apart
def test_the_classic_files_of_every_kind_with_a_demo_are_known(rig, stack):
    for build in {demo.build for key, demo in KIND_DEMOS.items() if key != "nvidiaGpu"}:
        build(rig.host, stack)
    FakeDriver(rig.host, [Gpu(0), Gpu(1, migs=[Mig(7)])])  # the demo's GPU has no CDI spec
    kinds = {key: demo.settings("classic") for key, demo in KIND_DEMOS.items()}
    kinds["vm"] |= {"kubevirt": True}
    kinds["nvidiaGpu"] = {"deviceListStrategy": "cdi-cri", "migStrategy": "mixed"}
    rig.run(kinds=kinds)
    for demo in KIND_DEMOS.values():
        rig.classic(demo.resource)
    rig.wait_until_ready()
    rig.agent.stop(signal.SIGKILL)
    assert "cdi/k8s.device-plugin.nvidia.com-gpu.json" in everything(rig)

    assert clear(rig).returncode == 0

    assert everything(rig) == {}


@pytest.mark.apart
def test_what_others_own_stays_even_under_our_names(rig, make_rig, left, stack, tmp_path):
    neighbour = make_rig(rig.api)
    neighbour.run()
    neighbour.wait_for_devices(KVM + DOMAIN_SLOTS)
    neighbour.stop()
    pool = {"name": rig.name, "generation": 1, "resourceSliceCount": 1}
    for driver, metadata in {
        "other.example.com": {"name": f"{rig.name}-other.example.com-0"},
        NVIDIA: {"name": f"{rig.name}-{NVIDIA}-24567", "generateName": f"{rig.name}-{NVIDIA}-"},
    }.items():
        spec = {"driver": driver, "nodeName": rig.name, "pool": pool}
        rig.api.create(SLICES, {"metadata": metadata, "spec": spec})
    ours = everything(rig)
    # Hyperlight's own plugin is back.
    spec = {"cdiVersion": "0.6.0", "kind": HYPERLIGHT, "devices": [{"name": "kvm"}]}
    (rig.cdi_dir / "hyperlight.json").write_text(json.dumps(spec, indent=2) + "\n")
    classic, registry = rig.kubelet.root / "device-plugins", rig.kubelet.root / "plugins_registry"
    (classic / "hyperlight.sock").unlink()
    bind(classic / "hyperlight.sock", stack).listen()
    bind(classic / "other.sock", stack)
    bind(registry / f"{NVIDIA}-reg.sock", stack)
    (classic / "sriovNet.sock").write_text("not a socket")
    (rig.cdi_dir / "other.json").write_bytes(ours["cdi/hyperlight.json"])
    (rig.state.parent / NVIDIA).mkdir()
    (rig.state.parent / NVIDIA / "checkpoint.json").write_text("{}")
    theirs = {path: it for path, it in everything(rig).items() if "hyperlight" in path}
    theirs |= {path: it for path, it in everything(rig).items() if path not in ours}
    (tmp_path / "precious").touch()
    (rig.state / "claims" / uid(left) / "planted").symlink_to(tmp_path)

    assert clear(rig).returncode == 0

    assert everything(rig) == theirs
    assert os.listdir(tmp_path) == ["precious"]
    assert all(rig.api.slices(rig.name, driver) for driver in ("other.example.com", NVIDIA))
    assert not rig.api.slices(rig.name)
    assert neighbour.published()


@pytest.mark.apart
def test_it_refuses_while_an_agent_runs_even_by_force(rig):
    rig.kubeconfig.unlink()  # so it has no DRA socket to be known by
    rig.run()
    rig.classic(HYPERLIGHT)
    freeze(rig.agent)

    assert_refused(rig, "an agent runs on this node", "--force", cluster=False)


@pytest.mark.apart
def test_an_agent_whose_locks_were_deleted_is_known_by_its_socket(rig, served):
    freeze(rig.agent)
    (rig.state / "locks").unlink()

    assert_refused(rig, "an agent runs on this node")


@pytest.mark.apart
def test_it_refuses_while_a_pod_holds_a_claim_whose_record_is_unreadable_unless_forced(rig, left):
    holder = {"resource": "pods", "name": "worker", "uid": uid(rig.pod("worker"))}
    rig.api.patch(CLAIMS, left, {"status": {"reservedFor": [holder]}})
    (rig.state / "claims" / f"{uid(left)}.json").write_text("{")

    assert_refused(rig, f"pod {rig.namespace}/worker holds claim {left['metadata']['name']}")
    assert clear(rig, "--force").returncode == 0
    assert everything(rig) == {}


@pytest.mark.apart
def test_a_group_holds_a_claim_only_while_one_of_its_pods_is_here(rig, server, left):
    rig.give_to_group(left, "worker")
    server.intercept = lambda request: Reply(403, {}) if request.path.endswith("/pods") else None
    assert_refused(rig, f"kubectl delete pod -n {rig.namespace} worker --force")

    server.intercept = lambda request: None
    rig.kubelet.pods.clear()
    uses = {"resourceClaims": [{"name": "dev", "resourceClaimName": left["metadata"]["name"]}]}
    unlisted = rig.pod("initialising", uses)
    assert_refused(rig, f"pod {rig.namespace}/initialising holds claim")

    rig.api.delete(PODS, unlisted)
    rig.pod("unrelated")
    assert clear(rig).returncode == 0


@pytest.mark.apart
def test_it_refuses_while_the_kubelet_lists_a_claim_that_the_cluster_has_lost(rig, left):
    rig.api.delete(CLAIMS, left)
    pod = pod_resources_pb2.PodResources(name="worker")
    resource = pod.containers.add().dynamic_resources.add().claim_resources.add()
    resource.cdi_devices.add(name=f"dra.hypervisor/claim=claim-{uid(left)}-0")
    rig.kubelet.pods.append(pod)

    assert_refused(rig, f"a container holds the claim with UID {uid(left)}")


def test_it_refuses_while_a_classic_pod_needs_one_of_our_specs(rig, served):
    plugin = rig.classic(HYPERLIGHT)
    [reply] = plugin.allocate(plugin.healthy[:1])
    rig.kubelet.admit("ours", HYPERLIGHT, plugin.healthy[:1], reply=reply.SerializeToString())
    rig.kubelet.admit("theirs", "example.com/other", ["0"], reply=b"example.com/other=0")
    rig.stop()

    assert_refused(rig, f"pod default/ours holds {HYPERLIGHT}")
    rig.kubelet.end("ours")
    assert clear(rig).returncode == 0


@pytest.mark.apart
def test_it_refuses_when_nobody_can_say_who_holds_a_claim(rig, left, stack):
    assert_refused(rig, "there is no --kubeconfig", cluster=False)
    rig.kubelet.stop()
    bind(rig.kubelet.root / "pod-resources" / "kubelet.sock", stack)
    assert_refused(rig, "nothing answers there")


@pytest.mark.apart
def test_a_wrong_kubelet_directory_is_bad_usage(rig, left):
    before = everything(rig)

    done = clear(rig, f"--kubelet-dir={rig.root}")

    assert (done.returncode, everything(rig)) == (2, before)
    assert "has no plugins_registry" in done.stderr


@pytest.mark.apart
@pytest.mark.parametrize(("changed_to", "afterwards"), [(None, None), ("theirs", "theirs")])
def test_our_label_goes_unless_somebody_has_changed_it(rig, changed_to, afterwards):
    start(rig)
    rig.prepare(claim_for(rig, "channel", uid(compute_domain(rig))), NVIDIA)
    rig.wait_for_devices(KVM + DOMAIN_SLOTS)
    rig.wait_for_devices(["channel-0", "daemon-0"], NVIDIA)
    rig.agent.stop(signal.SIGKILL)
    assert label(rig)
    if changed_to:
        rig.api.patch(NODES, rig.node_object, {"metadata": {"labels": {LABEL: changed_to}}})
    assert_refused(rig, f"the Node may have our label {LABEL}", cluster=False)

    assert clear(rig).returncode == 0

    assert (label(rig), everything(rig), rig.api.slices(rig.name, NVIDIA)) == (afterwards, {}, [])


def test_a_cluster_without_dra_has_no_slices_to_ask_for(rig, server):
    server.dra_versions = ["v1alpha3"]
    rig.run()
    rig.classic(HYPERLIGHT)
    rig.stop()

    done = clear(rig)

    assert done.stdout.split()[:5] == [
        "REMOVED",
        "NAME",
        "CDI",
        "spec",
        f"{rig.cdi_dir}/hyperlight.json",
    ]
    assert (done.returncode, everything(rig)) == (0, {})
