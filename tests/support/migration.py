"""Manifests in the style of the replaced plugins' own, and `migrate` as a user runs it."""

import json
import subprocess
import sys

import yaml

PLUGIN_DIR = "/var/lib/kubelet/device-plugins"
IMAGES = {
    "hyperlight": "registry.example/hyperlight-device-plugin:1",
    "nitro": "registry.example/aws-nitro-enclaves-k8s-device-plugin:0.4.1",
    "nvidia": "registry.example/nvidia/k8s-device-plugin:v0.17.4",
    "generic": "registry.example/generic-device-plugin",
    "dpu": "registry.example/dpu-daemon:4",
    "kubevirt": "registry.example/virt-handler:v1.6.0",
}
CONFIG_LABEL = "nvidia.com/device-plugin.config"


def run_migrate(*args, stdin=b""):
    command = [sys.executable, "-m", "dra_driver", "migrate", *map(str, args)]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


def migrated(manifests, *flags):
    """What the command says of these objects, as `-o json`."""
    done = run_migrate("-o", "json", *flags, stdin=yaml.safe_dump_all(manifests).encode())
    assert done.returncode == 0, done
    return json.loads(done.stdout)


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def daemon_set(plugin, *, name=None, env=None, mounts=None, container=None, **pod):
    """`mounts` has, by the container's path, a host path or a volume's source."""
    mounts = {PLUGIN_DIR: PLUGIN_DIR} | (mounts or {})
    labels = {"app": name or plugin}
    main = {
        "name": "main",
        "image": IMAGES.get(plugin, plugin),
        "env": variables(**env or {}),
        "volumeMounts": [{"name": f"v{n}", "mountPath": path} for n, path in enumerate(mounts)],
    }
    volumes = [
        {"name": f"v{n}", **({"hostPath": {"path": one}} if isinstance(one, str) else one)}
        for n, one in enumerate(mounts.values())
    ]
    spec = {"containers": [main | (container or {})], "volumes": volumes, **pod}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name or plugin, "namespace": "plugins"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    }


def config_map(name, data, namespace="plugins"):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def affinity(*terms):
    """Each term is a list of (key, operator, *values)."""
    listed = [
        {
            "matchExpressions": [
                {"key": key, "operator": operator} | ({"values": values} if values else {})
                for key, operator, *values in term
            ]
        }
        for term in terms
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": listed}}
    return {"nodeAffinity": required}


def nvidia_with_configs(files, *, default="", fallbacks="named,single", env=None, **pod):
    """As NVIDIA's chart lays it out: a sidecar links the file that the node's label names."""
    plugin = daemon_set(
        "nvidia",
        env={"CONFIG_FILE": "/config/config.yaml", "MPS_ROOT": "/run/nvidia/mps"} | (env or {}),
        mounts={"/config": {"emptyDir": {}}, "/all": {"configMap": {"name": "gpu-configs"}}},
        container={"command": ["nvidia-device-plugin"]},
        **pod,
    )
    containers = plugin["spec"]["template"]["spec"]["containers"]
    choosing = variables(
        CONFIG_FILE_SRCDIR="/all", DEFAULT_CONFIG=default, FALLBACK_STRATEGIES=fallbacks
    )
    sidecar = {"name": "sidecar", "command": ["config-manager"], "env": choosing}
    containers.insert(0, containers[0] | sidecar)
    texts = {name: yaml.safe_dump({"version": "v1"} | file) for name, file in files.items()}
    return [plugin, config_map("gpu-configs", texts)]


def compute_domain_plugin(tag="v25.8.0", root="/var/lib/kubelet", **pod):
    script = "ulimit -n 4096\ncompute-domain-kubelet-plugin -v $(LOG_VERBOSITY)"
    return daemon_set(
        f"registry.example/dra-driver-gpu:{tag}",
        name="kubelet-plugin",
        env={
            "LOG_VERBOSITY": "4",
            "NVIDIA_DRIVER_ROOT": "/run/nvidia/driver",
            "KUBELET_PLUGINS_DIRECTORY_PATH": f"{root}/plugins",
            "KUBELET_REGISTRAR_DIRECTORY_PATH": f"{root}/plugins_registry",
        },
        container={"command": ["bash", "-c"], "args": [script]},
        **pod,
    )


def generic_plugin(*devices, flags=(), **rest):
    args = [word for device in devices for word in ("--device", yaml.safe_dump(device))]
    return daemon_set("generic", container={"args": [*flags, *args]}, **rest)


def selects(pod, labels):
    """Whether the scheduler would let a pod with this spec onto a node with these labels."""

    def holds(rule):
        listed = labels.get(rule["key"]) in rule.get("values", [])
        present = rule["key"] in labels
        answers = {"In": listed, "NotIn": not listed, "Exists": present}
        return answers.get(rule["operator"], not present)

    required = pod.get("affinity", {}).get("nodeAffinity", {})
    terms = required.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return pod.get("nodeSelector", {}).items() <= labels.items() and any(
        all(map(holds, term["matchExpressions"]))
        for term in terms.get("nodeSelectorTerms", [{"matchExpressions": []}])
    )
