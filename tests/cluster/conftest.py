"""One cluster for the whole run, with the built image installed by the chart.

It is the lab, unless DRA_TEST_KUBECONFIG and DRA_TEST_IMAGE name another. A test says what it needs
by the fixtures that it takes, and is skipped with the reason where that is missing.
"""

import os
import shutil
import signal
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.needs import lacks

from .harness.cluster import KVM_IS_SIMULATED, Cluster, Object
from .harness.commands import CommandError
from .harness.lab import IMAGE, MOVED_KUBELET_DIR, Lab, Node
from .harness.namespace import Namespace, create_namespace, new_namespace
from .harness.release import NAMESPACE, Release
from .harness.waiting import eventually

# node-1 and node-2 run the chart's defaults. node-3 differs in every way that a pool can.
LAB_POOLS = [
    {
        "name": "special",
        "nodeSelector": {"kubernetes.io/hostname": "node-3"},
        "kubeletDir": MOVED_KUBELET_DIR,
        "privileged": True,
        "logFormat": "json",
        "env": {"DEVICE_COUNT": 12, "DEVICE_UID": 1234, "DEVICE_GID": 65534},
        "config": {"kinds": {"hypervisor": {"slots": 7}}},
    },
    {"name": "default"},
]


@pytest.fixture(scope="session")
def lab_if_used() -> Iterator[Lab | None]:
    named = [bool(os.environ.get(name)) for name in ("DRA_TEST_KUBECONFIG", "DRA_TEST_IMAGE")]
    if all(named):
        yield None
        return
    if any(named):
        pytest.fail("set both DRA_TEST_KUBECONFIG and DRA_TEST_IMAGE, or neither", pytrace=False)
    if os.geteuid() != 0 or not (shutil.which("micromamba") and shutil.which("apt-get")):
        lacks("the lab needs root, Debian and micromamba: see docs/dev/lab.md for other clusters")
    with tempfile.TemporaryDirectory(prefix="dra-lab-") as directory:
        lab = Lab(Path(directory))
        # The lab's processes are detached, and SIGTERM would end pytest without any teardown.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            lab.up()
            yield lab
        finally:
            lab.down()
            signal.signal(signal.SIGTERM, before)


@pytest.fixture(scope="session")
def bare_cluster(lab_if_used: Lab | None) -> Cluster:
    if lab_if_used:
        return lab_if_used.cluster
    # HELM_KUBEAPISERVER and its like would beat the kubeconfig.
    env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
    return Cluster(Path(os.environ["DRA_TEST_KUBECONFIG"]).resolve(), env)


@pytest.fixture(scope="session")
def release(bare_cluster: Cluster, lab_if_used: Lab | None) -> Iterator[Release]:
    repository, _, tag = (IMAGE if lab_if_used else os.environ["DRA_TEST_IMAGE"]).rpartition(":")
    if not repository or "/" in tag:
        pytest.fail("write DRA_TEST_IMAGE as repository:tag", pytrace=False)
    values: Object = {
        "image": {"repository": repository, "tag": tag},
        "agent": {"config": {"rescanInterval": "1s"}},
        "controller": {"replicas": 1},
        "pools": LAB_POOLS if lab_if_used else [],
    }
    if "DRAConsumableCapacity=true" in os.environ.get("GATES", ""):
        values["agent"]["config"]["keepSlots"] = False  # the lab's 1.34 would keep them
    release = Release(bare_cluster, values)
    with ExitStack() as undo:
        create_namespace(bare_cluster, NAMESPACE, "privileged")
        if not lab_if_used:
            undo.callback(bare_cluster.kubectl, "delete", "namespace", NAMESPACE)
        release.install()
        if not lab_if_used:
            undo.callback(release.uninstall)
        try:
            release.wait_until_rolled_out()
        except AssertionError as failure:
            failure.add_note(evidence(bare_cluster))
            raise
        yield release


@pytest.fixture(scope="session")
def cluster(release: Release) -> Cluster:
    return release.cluster


@pytest.fixture(scope="session")
def lab(lab_if_used: Lab | None, cluster: Cluster) -> Lab:
    if not lab_if_used:
        pytest.skip("needs the lab: it works on the nodes themselves")
    return lab_if_used


@pytest.fixture(scope="session")
def node(lab: Lab) -> Node:
    """A node with the chart's defaults."""
    return lab.nodes["node-1"]


@pytest.fixture(scope="session")
def special_node(lab: Lab) -> Node:
    """The node of the pool "special" in LAB_POOLS."""
    return lab.nodes["node-3"]


@pytest.fixture(scope="session")
def cdi(cluster: Cluster) -> None:
    if not cluster.has_cdi:
        pytest.skip("needs CDI, which is off in this cluster's runtime")


@pytest.fixture(scope="session")
def dra(cluster: Cluster, cdi: None) -> None:
    if not cluster.has_dra:
        give_up = pytest.skip if cluster.minor < 34 else lacks
        give_up("needs resource.k8s.io, which this cluster does not serve")


@pytest.fixture(scope="session")
def user_namespaces(cluster: Cluster) -> None:
    for node in cluster.items("nodes"):
        if not any(
            handler.get("features", {}).get("userNamespaces")
            for handler in node["status"].get("runtimeHandlers", [])
        ):
            pytest.skip("needs a runtime for `hostUsers: false`: on the lab, set CONTAINERD=2")


@pytest.fixture(scope="session")
def kvm(release: Release) -> None:
    """Waits until every node that has /dev/kvm offers it."""
    nodes = [pod["spec"]["nodeName"] for pod in release.agents()]
    with_kvm = [
        name for name in nodes if "kvm" in release.in_agent(name, "ls", "/host/dev").split()
    ]
    if not with_kvm:
        lacks("needs a node with /dev/kvm")
    for attempt in eventually():
        with attempt:
            assert all(release.cluster.allocatable(name) for name in with_kvm)


@pytest.fixture
def namespace(cluster: Cluster) -> Iterator[Namespace]:
    """A new namespace that enforces the restricted Pod Security level."""
    with new_namespace(cluster) as made:
        yield made


def evidence(cluster: Cluster) -> str:
    views = [
        ["get", "pods", "--all-namespaces", "--output=wide"],
        [
            "get",
            "events",
            "--all-namespaces",
            "--field-selector=type=Warning,reason!=MissingClusterDNS",
        ],
        [
            "logs",
            f"--namespace={NAMESPACE}",
            "--selector=dra.hypervisor/pool",
            "--prefix",
            "--tail=40",
        ],
    ]
    seen = []
    for view in views:
        with suppress(CommandError):
            seen.append(cluster.kubectl(*view))
    return "\n".join(seen)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if KVM_IS_SIMULATED:
        terminalreporter.write_line("This machine has no KVM, so /dev/kvm was a stand-in.")


def pytest_itemcollected(item: pytest.Item) -> None:
    if "dra" in getattr(item, "fixturenames", ()):
        item.user_properties.append(("needs", "dra"))  # matrix.py counts these


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """The cluster is gone when the run ends, so a failure carries what it showed."""
    report = yield
    release = getattr(item, "funcargs", {}).get("release")
    if report.failed and report.when == "call" and release:
        report.sections.append(("the cluster", evidence(release.cluster)))
    return report
