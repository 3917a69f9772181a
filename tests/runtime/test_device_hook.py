"""What a container can open under the real runc and crun, with the specs of a real agent.

The host is a mount namespace with a /dev of its own, in which /dev/kvm is root:kvm 0660.
"""

import json
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from dra_driver.testing.api_server import ApiServer
from tests.support.fixtures import REPOSITORY, make_rig, rig  # noqa: F401
from tests.support.needs import lacks
from tests.support.rig import HYPERLIGHT, parameters

# Containers only open it. On a machine without KVM it has the numbers of /dev/full.
KVM = os.stat("/dev/kvm" if os.path.exists("/dev/kvm") else "/dev/full").st_rdev
HOSTS_NODE = "host 0:993 660"
MAPPING = [{"containerID": 0, "hostID": 3_000_000_000, "size": 65536}]
OPEN = "stat -c '%u:%g %a' $0; (exec 3<>$0) 2>/dev/null && echo opened || echo refused"
MISLEADING = '"},"user":{"uid":7,"gid":7},"linux":{"devices":[]},"pid":1,"bundle":"/\\'

# The state's directory allows no devices, and mounts spread as on a node. crun needs cgroups v2.
ON_THE_HOST = f"""
mount -t tmpfs -o mode=755 none dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
mknod -m 660 dev/kvm c {os.major(KVM)} {os.minor(KVM)}
chgrp 993 dev/kvm
mount --move dev /dev
mount --bind -o nodev "$0" "$0"
mount -t cgroup2 none /sys/fs/cgroup
mount --make-rshared /
mounts() {{ grep -e ' /dev' -e /rootfs /proc/self/mountinfo; }}
before=$(mounts)
"$@"
[ "$before" = "$(mounts)" ]
stat -c 'host %u:%g %a' /dev/kvm
"""


@pytest.fixture(scope="module")
def hook(tmp_path_factory):
    if os.geteuid() != 0 or not all(map(shutil.which, ("busybox", "cc", "crun", "runc"))):
        lacks("needs root, busybox, cc, crun and runc: run `make runtime-test`")
    hook, source = tmp_path_factory.mktemp("hook") / "hook", REPOSITORY / "hook/device-hook.c"
    subprocess.run(["cc", "-O1", "-Wall", "-Wextra", "-Werror", "-o", hook, source], check=True)
    return hook


@pytest.fixture
def api():
    with ApiServer() as server:
        yield server.client


@pytest.fixture
def node(rig, hook):  # noqa: F811
    (rig.state / "hooks").mkdir(parents=True)
    shutil.copy(hook, rig.state / "hooks/dra-device-hook")
    rig.kubelet.root.chmod(0o700)
    rig.root.chmod(0o711)
    rig.run()
    return rig


@pytest.fixture(params=["runc", "crun"])
def runtime(request):
    return request.param


def oci_device(cdi_node, user):
    """As the CDI library makes it for a spec with this user. Root is left unsaid."""
    owner = {key: cdi_node.get(key, user or None) for key in ("uid", "gid")}
    device = {"path": cdi_node["path"], "type": "c", "fileMode": cdi_node["fileMode"]}
    device |= {"major": os.major(KVM), "minor": os.minor(KVM)}
    return device | {key: value for key, value in owner.items() if value is not None}


class Bundle:
    def __init__(self, node, container, *, user=1000, own_users=False, cdi_first=False):
        self._state = node.state
        self.path = Path(tempfile.mkdtemp(prefix="a&b ", dir=node.root))  # JSON may escape the &
        self.root = self.path / "rootfs"
        for directory in self.path / "dev", self.root / "bin":
            directory.mkdir(parents=True)
        self.path.chmod(0o711)
        shutil.copy(shutil.which("busybox"), self.root / "bin/sh")
        devices = [oci_device(it, 0 if cdi_first else user) for it in container.nodes.values()]
        linux = {"namespaces": [{"type": "mount"}, {"type": "pid"}], "devices": devices}
        allowed = {"type": "c", "major": os.major(KVM), "minor": os.minor(KVM), "access": "rw"}
        linux["resources"] = {"devices": [{"allow": True, **allowed}]}
        if own_users:
            pods_ipc = {"type": "ipc", "path": f"/proc/{os.getpid()}/ns/ipc"}
            linux["namespaces"] += [{"type": "user"}, pods_ipc]
            linux |= {"uidMappings": MAPPING, "gidMappings": MAPPING}
            os.chown(self.root, MAPPING[0]["hostID"], MAPPING[0]["hostID"])
        hooks = [{"path": hook["path"], "args": hook["args"]} for hook in container.hooks]
        self.config = {
            "ociVersion": "1.0.2",
            "annotations": {"pid": MISLEADING, "bundle": "/"},
            "process": {"env": [f"A={MISLEADING}"], "cwd": "/", "user": {"uid": user, "gid": user}},
            "root": {"path": "rootfs", "readonly": True},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {
                    "destination": "/dev",
                    "type": "tmpfs",
                    "source": "tmpfs",
                    "options": ["mode=755"],
                },
            ],
            "hooks": {"createRuntime": hooks},
            "linux": linux,
        }
        for path, mount in container.mounts.items():
            self.bind(mount["hostPath"], path, *mount["options"], type_=mount.get("type"))

    def bind(self, source, destination, *options, type_="bind"):
        mount = {"source": str(source), "destination": destination, "options": options}
        self.config["mounts"].append(mount | ({"type": type_} if type_ else {}))

    def run(self, runtime, path="/dev/kvm", script=OPEN):
        """Return the lines that the container printed, if it left the host as it was."""
        self.config["process"]["args"] = ["/bin/sh", "-c", script, path]
        (self.path / "config.json").write_text(json.dumps(self.config))
        no_cgroups = "--cgroup-manager=disabled" if runtime == "crun" else "--rootless=true"
        run = [runtime, f"--root={self.path}/state", no_cgroups, "run", uuid.uuid4().hex]
        command = ["unshare", "--mount", "sh", "-ec", ON_THE_HOST, self._state, *run]
        done = subprocess.run(command, cwd=self.path, input="", capture_output=True, text=True)
        *printed, host = done.stdout.splitlines() or [""]
        assert (done.returncode, host) == (0, HOSTS_NODE), done.stderr
        return printed


def claimed(node, *configs):
    return node.run_claim(node.claim({"vm": "kvm-0"}, *configs))


@pytest.mark.parametrize("cdi_first", [False, True], ids=["user-then-cdi", "cdi-then-user"])
@pytest.mark.parametrize("own_users", [False, True], ids=["host-users", "own-users"])
def test_the_containers_user_opens_a_claims_device(node, runtime, own_users, cdi_first):
    container = claimed(node)

    for user in 0, 1000:
        bundle = Bundle(node, container, user=user, own_users=own_users, cdi_first=cdi_first)
        assert bundle.run(runtime) == [f"{user}:{user} 660", "opened"]


@pytest.mark.parametrize(
    ("fault", "seen"), [({"own_users": True}, "65534:65534 660"), ({"cdi_first": True}, "0:0 660")]
)
def test_without_the_hook_the_container_starts_but_is_refused(node, fault, seen):
    container = claimed(node)
    container.hooks.clear()

    assert Bundle(node, container, **fault).run("runc") == [seen, "refused"]


def test_a_classic_container_in_a_user_namespace_opens_its_device(node, runtime):
    [reply] = node.classic(HYPERLIGHT).allocate(["kvm-0"])
    container = node.container([device.name for device in reply.cdi_devices])

    assert Bundle(node, container, own_users=True).run(runtime) == ["65534:65534 666", "opened"]


@pytest.mark.parametrize("own_users", [False, True])
def test_an_owner_that_the_claim_names_is_kept(node, runtime, own_users):
    container = claimed(node, parameters("HypervisorConfig", uid=0, gid=36))

    bundle = Bundle(node, container, own_users=own_users, cdi_first=True)

    assert bundle.run(runtime) == ["0:36 660", "refused"]


def test_each_node_of_ours_is_corrected_and_no_other(node):
    """runc binds the host's node of the container's path, even if that is another device."""
    container = claimed(node)
    container.nodes["/dev/full"] = container.nodes["/dev/kvm"] | {"path": "/dev/full"}
    container.nodes["/dev/zero"] = container.nodes["/dev/kvm"] | {"path": "/dev/zero"}
    container.hooks[0]["args"] += ["/dev/full", "/dev/not-given"]
    script = "stat -c '%u %t:%T' /dev/kvm /dev/full /dev/zero"

    ours = f"1000 {os.major(KVM):x}:{os.minor(KVM):x}"
    printed = Bundle(node, container, own_users=True).run("runc", script=script)
    assert printed == [ours, ours, "65534 1:5"]


def test_a_domains_files_are_readable_in_a_user_namespace(node, runtime):
    node.domain(files={"motd": "hello\n"})

    bundle = Bundle(node, node.run_claim(node.domain_claim()), own_users=True)

    assert bundle.run(runtime, "/run/domains/lab/files/motd", "cat $0") == ["hello"]


@pytest.mark.parametrize(
    ("volume", "own_users"), [("/dev", False), ("/dev", True), ("/dev/kvm", False)]
)
def test_the_hosts_node_in_a_volume_is_left_alone(node, runtime, volume, own_users):
    bundle = Bundle(node, claimed(node), own_users=own_users, cdi_first=True)
    bundle.bind(volume, volume, "rbind", "rshared")
    bundle.config["linux"]["rootfsPropagation"] = "rshared"

    assert bundle.run(runtime) == ["65534:65534 660" if own_users else "0:993 660", "refused"]


@pytest.mark.parametrize("link", ["absolute", "relative", "magic", "volume"])
def test_a_link_in_the_image_does_not_lead_the_hook_to_the_host(node, runtime, link):
    outside = node.root / "outside"
    outside.mkdir()
    os.mknod(outside / "kvm", 0o020000, KVM)
    (outside / "kvm").chmod(0o660)
    container = claimed(node)
    container.hooks[0]["args"].append("/devices/kvm")
    bundle = Bundle(node, container, cdi_first=True)
    bundle.bind(outside, "/volume", "rbind")
    # The runtime might refuse the link, so an earlier hook plants it once the nodes are made.
    target = {
        "absolute": outside,
        "relative": "../../outside",
        "magic": f"/proc/self/root{outside}",
        "volume": "/volume",
    }[link]
    plant = ["sh", "-ec", 'rm -r "$1"; ln -s "$0" "$1"', str(target), f"{bundle.root}/devices"]
    bundle.config["hooks"]["createRuntime"].insert(0, {"path": "/bin/sh", "args": plant})
    devices = bundle.config["linux"]["devices"]
    devices.append(devices[0] | {"path": "/devices/kvm"})

    assert bundle.run(runtime) == ["1000:1000 660", "opened"]
    assert (outside / "kvm").stat().st_uid == 0


@pytest.mark.parametrize(
    "config", ["", '{"root":{"path":"/\\', '{"root":{"path":"/"},"linux":{"devices":[{"path":', "["]
)
def test_the_hook_fails_no_container(hook, tmp_path, config):
    """Kata and gVisor run it too, for a process that is not the container's."""
    (tmp_path / "config.json").write_text(config)

    for state in "", json.dumps({"pid": os.getpid(), "bundle": str(tmp_path)}):
        done = subprocess.run([hook, "/dev/not-given"], input=state.encode(), capture_output=True)
        assert done.returncode == 0
