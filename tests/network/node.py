"""A node with the real agent, helper and hook. The kubelet and the API server are stand-ins."""

import json
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dra_driver.testing.node import wait_for
from tests.network import wireguard_go
from tests.network.hosts import RESOLVER, Guest, Pod, Router
from tests.support.fixtures import REPOSITORY
from tests.support.rig import Rig, parameters

CAPABILITIES = (  # as in the chart
    "-all,+net_admin,+sys_admin,+net_bind_service,+sys_chroot,+setuid,+setgid,+setpcap,+kill"
)
SEARCH = "ci.svc.cluster.local svc.cluster.local cluster.local"
# CRI-O passes on all of a pod's annotations.
MISLEADING = {"pid": '"pid": 1', "bundle": "/", "note": '"},"bundle":"/","pid":1,"a":{"b":"'}


class HookError(Exception):
    pass


def build_hook(directory, checkout=REPOSITORY):
    hook, source = directory / "tap-hook", checkout / "hook/tap-hook.c"
    subprocess.run(["cc", "-O1", "-Wall", "-Wextra", "-Werror", "-o", hook, source], check=True)
    return hook


def bind_mount(source, destination):
    return {"destination": destination, "source": str(source), "type": "bind", "options": ["rbind"]}


def containerd_annotations(namespace, name, pod_uid):
    pod = {"namespace": namespace, "name": name, "uid": pod_uid}
    named = {f"io.kubernetes.cri.sandbox-{key}": value for key, value in pod.items()}
    return named | {"io.kubernetes.cri.container-name": "vmm"}


def cri_o_annotations(namespace, name, pod_uid):
    pod = {"namespace": namespace, "name": name, "uid": pod_uid}
    named = {f"io.kubernetes.pod.{key}": value for key, value in pod.items()}
    return named | {"io.kubernetes.container.name": "vmm"}


class TapNode:
    def __init__(self, api, hook, program=None, **settings):
        self.hook, self._stack = hook, ExitStack()
        self.rig = rig = Rig(api)
        self._stack.callback(rig.close)
        rig.program = program or wireguard_go.program()
        self.netns_dir = rig.root / "netns"
        self.netns_dir.mkdir()
        self.network = self._own(Router(self.netns_dir))
        rig.host.add_node("/dev/net/tun")
        rig.run(
            kinds={"tap": settings}, rescanInterval="1s", environ={"POD_NAMESPACE": rig.namespace}
        )
        self._domains = 0
        self.run_helper()

    def run_helper(self):
        """A busy emulated CPU takes a minute to start it."""
        self.helper = self.start_helper()
        wait_for("the helper", lambda: self.helper.log, 300)

    def close(self, *, print_logs=True):
        logs = [process.log for process in self.rig.processes]
        self._stack.close()
        if print_logs:
            print(*logs, sep="\n")
        assert not any("Traceback" in log for log in logs)

    def _own(self, namespace):
        self._stack.callback(namespace.close)
        return namespace

    def start_helper(self, *flags, capabilities=CAPABILITIES, environ=None):
        rig, program = self.rig, self.rig.program
        limits = [f"--bounding-set={capabilities}", "--no-new-privs"]
        rig.program = [shutil.which("unshare"), "--net", "setpriv", *limits, *program]
        own = [f"--kubelet-dir={rig.kubelet.root}", f"--netns-dir={self.netns_dir}"]
        helper = rig.start("tap-helper", f"--hook={self.hook}", *own, *flags, environ=environ)
        rig.program = program
        return helper

    def pod(self, sort=Pod, **options):
        return self._own(sort(self.netns_dir, self.network, **options))

    def claim(self, **config):
        return self.rig.claim({"net": "tap-0"}, parameters("TapConfig", **config))

    def bundle(self, resolver=RESOLVER, *, mounts=(), **config):
        """Return a new directory with a config.json, and the resolv.conf that it mounts first."""
        bundle = Path(tempfile.mkdtemp(dir=self.rig.root))
        source = bundle / "resolv.conf"
        source.write_text(f"search {SEARCH}\nnameserver ::1\nnameserver {resolver}\n")
        config["mounts"] = [bind_mount(source, "/etc/resolv.conf"), *mounts]
        (bundle / "config.json").write_text(json.dumps(config))
        return bundle

    def start_container(
        self, pod, container, resolver=RESOLVER, user_namespace=None, bundle=None, annotations=None
    ):
        """Run the container's hooks as runc does, and raise HookError with what one printed."""
        bundle = bundle or self.bundle(resolver)
        with self.creating(pod, bundle, user_namespace, annotations) as start:
            for hook in container.hooks:
                error = (process := start(hook)).communicate()[1]
                if process.returncode:
                    raise HookError(error.decode())

    @contextmanager
    def creating(self, pod, bundle=None, user_namespace=None, annotations=None):
        """Yield what starts one of a new container's hooks."""
        bundle = bundle or self.bundle()
        with self._container_process(pod, bundle, user_namespace) as pid:
            state = {"annotations": MISLEADING | (annotations or {}), "pid": pid}
            state |= {"ociVersion": "1.2.0", "bundle": str(bundle)}
            (stored := bundle / "state.json").write_text(json.dumps(state))

            def start(hook):
                assert (hook["hookName"], hook["args"][0]) == ("createRuntime", hook["path"])
                with stored.open() as stdin, self.network.inside():
                    return subprocess.Popen(hook["args"], stdin=stdin, stderr=subprocess.PIPE)

            yield start

    @contextmanager
    def _container_process(self, pod, bundle, gid_map):
        source, target = bundle / "resolv.conf", bundle / "mounted-resolv.conf"
        target.touch()
        enter_user = "unshare --user" if gid_map else ""
        script = f"mount --bind {source} {target}; exec {enter_user} sh -c 'echo; exec cat'"
        command = [*pod.enter, "unshare", "--mount", "sh", "-ec", script]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            if gid_map:
                with open(f"/proc/{process.pid}/gid_map", "w") as file:
                    file.write(gid_map)
            yield process.pid

    def boot(self, pod, container, **options):
        return self._own(Guest(self.netns_dir, pod, container, **options))

    def vm(self, **config):
        """Return a new pod with a tap, and its guest."""
        pod, container = self.pod(), self.rig.run_claim(self.claim(**config))
        self.start_container(pod, container)
        return pod, self.boot(pod, container)

    def domain(self, **spec):
        self._domains += 1
        return self.rig.domain(f"net-{self._domains}", **spec)
