"""Each plugin's DaemonSet as values. tests/chart/test_migration.py installs what comes out."""

import json
import shlex

import pytest
import yaml

from dra_driver.model.errors import DriverError, InputError
from dra_driver.tools.migration.conversion import convert
from dra_driver.tools.migration.manifests import parse_file
from dra_driver.tools.migration.notes import Notes
from tests.support.migration import (
    CONFIG_LABEL,
    PLUGIN_DIR,
    affinity,
    compute_domain_plugin,
    config_map,
    daemon_set,
    nvidia_with_configs,
    variables,
)

GPUS = {"nodeSelector": {"gpu": "yes"}}
SLICED = {"sharing": {"timeSlicing": {"resources": [{"name": "nvidia.com/gpu", "replicas": 4}]}}}


class Converted:
    def __init__(self, *manifests, by_label=False):
        notes = Notes()
        file = parse_file("test", yaml.safe_dump_all(manifests).encode(), notes)
        result = convert(file.manifests, notes, by_label=by_label)
        self.values, self.plugins, self._notes = result.values, result.plugins, notes.log

    @property
    def agent(self):
        return self.values["agent"]

    @property
    def kinds(self):
        return kinds_on(self.agent)

    def said(self, level):
        return "\n".join(note.message for note in self._notes if note.level == level)


def kinds_on(pool):
    kinds = pool["config"]["kinds"].items()
    return {key: settings for key, settings in kinds if settings != {"enabled": False}}


def test_hyperlights_variables_nodes_and_tolerations_are_carried_over():
    tolerations = [{"key": "vm", "operator": "Exists", "tolerationSeconds": 5}]
    result = Converted(
        daemon_set(
            "hyperlight",
            env={"DEVICE_COUNT": "500", "DEVICE_UID": "0", "DEVICE_GID": "993"},
            nodeSelector={"hyperlight.dev/enabled": "true", "kubernetes.io/os": "linux"},
            affinity=affinity([("zone", "NotIn", "a", "b")]),
            tolerations=tolerations,
            priorityClassName="high",
            securityContext={"seLinuxOptions": {"type": "spc_t"}},
        )
    )

    rule = {"key": "zone", "operator": "NotIn", "values": ["a", "b"]}
    hypervisor = {"classicCount": 500, "classicUid": 0, "classicGid": 993}
    assert result.agent == {
        "nodeSelector": {"hyperlight.dev/enabled": "true"},
        "nodeSelectorTerms": [{"matchExpressions": [rule]}],
        "tolerations": tolerations,
        "priorityClassName": "high",
        "seLinuxOptions": {"type": "spc_t"},
        "config": {"kinds": {"hypervisor": hypervisor, "domain": {"enabled": False}}},
    }
    assert result.said("error") == result.said("warning") == ""


def test_a_bad_variable_keeps_its_default_as_it_did_in_the_plugin():
    result = Converted(
        daemon_set("hyperlight", env={"DEVICE_COUNT": "${COUNT}", "DEVICE_UID": "7"})
    )

    assert result.kinds == {"hypervisor": {"classicUid": 7}}
    assert 'DEVICE_COUNT is left at its default: "${COUNT}"' in result.said("warning")


def test_variables_come_from_config_maps_in_the_kubelets_order():
    env = [
        {"name": "DEVICE_UID", "valueFrom": {"configMapKeyRef": {"name": "ids", "key": "user"}}},
        *variables(DEVICE_GID="$(DEVICE_UID)0"),
    ]
    sources = [{"prefix": "DEVICE_", "configMapRef": {"name": "all"}}]
    result = Converted(
        daemon_set("hyperlight", container={"env": env, "envFrom": sources}),
        config_map("all", {"COUNT": "9", "UID": "1"}),
        config_map("ids", {"user": "55"}),
        config_map("ids", {"user": "66"}, namespace="other"),
    )

    assert result.kinds["hypervisor"] == {"classicCount": 9, "classicUid": 55, "classicGid": 550}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"configMapKeyRef": {"name": "gone", "key": "n"}}, '"gone" is not in the input'),
        ({"configMapKeyRef": {"name": "here", "key": "n"}}, 'has no key "n"'),
        ({"secretKeyRef": {"name": "here", "key": "n"}}, "DEVICE_COUNT comes from a Secret"),
    ],
)
def test_a_value_that_the_input_does_not_show_is_an_error(source, words):
    env = [{"name": "DEVICE_COUNT", "valueFrom": source}]
    result = Converted(daemon_set("hyperlight", container={"env": env}), config_map("here", {}))

    assert words in result.said("error")


def test_variables_that_multiply_each_other_are_refused():
    env = variables(V0="x" * 99, **{f"V{n + 1}": f"$(V{n})" * 99 for n in range(9)})

    with pytest.raises(InputError, match="expands to over 128 KiB"):
        Converted(daemon_set("hyperlight", container={"env": env}))


def test_whatever_is_left_behind_is_named():
    plugin = daemon_set(
        "hyperlight",
        env={"HTTP_PROXY": "p"},
        mounts={"/logs": "/var/log/hl"},
        container={"args": ["-v=2", "--turbo"], "lifecycle": {"preStop": {"sleep": {}}}},
        initContainers=[{"name": "modprobe"}],
        hostNetwork=True,
        affinity={"podAntiAffinity": {"x": "y"}},
    )
    plugin["spec"]["template"]["spec"]["containers"].append({"name": "shipper"})
    result = Converted(
        plugin, daemon_set("fluentd", container={"volumeMounts": []}), config_map("unused", {})
    )

    left = "HTTP_PROXY /var/log/hl --turbo lifecycle modprobe shipper hostNetwork podAntiAffinity"
    assert [word for word in left.split() if word not in result.said("warning")] == []
    assert "runs no known plugin" in result.said("warning")
    assert "no use for --v" in result.said("note")
    assert "1 ConfigMap" in result.said("note")


def test_the_dpu_daemon_is_known_by_its_operators_image_and_a_vendors_plugin_is_not():
    daemon = daemon_set("registry.example/dpu-operator:4", name="a")
    vendors = daemon_set("registry.example/dpu-operator/vsp:4", name="b")

    found = Converted(daemon, vendors).plugins

    assert [(one.plugin, one.daemon_set) for one in found] == [("dpu", "DaemonSet plugins/a")]


def test_moved_host_paths_are_carried_over():
    mounts = {PLUGIN_DIR: "/snap/kubelet/device-plugins/", "/var/run/cdi": "/etc/cdi", "/dev": "/d"}
    agent = Converted(daemon_set("hyperlight", mounts=mounts)).agent

    assert agent["devicePluginDir"] == "/snap/kubelet/device-plugins"
    assert agent["kubeletDir"] == "/snap/kubelet"
    assert agent["cdiDir"] == "/etc/cdi"
    assert agent["hostPaths"] == {"/dev": "/d"}


@pytest.mark.parametrize(
    ("word", "on"), [("true", True), ("T", True), ("0", False), ("yes", False)]
)
def test_nitros_cpus_are_on_where_go_reads_true(word, on):
    env = {"MAX_ENCLAVES_PER_NODE": "2", "ENCLAVE_CPU_ADVERTISEMENT": word}

    expected = {"nitroEnclave": {"count": 2}} | ({"nitroCpu": {}} if on else {})
    assert Converted(daemon_set("nitro", env=env)).kinds == expected


@pytest.mark.parametrize(
    ("plugin", "kinds"),
    [("dpu", {"dpu": {"trustVendorHealth": False}}), ("kubevirt", {"vm": {"kubevirt": True}})],
)
def test_a_daemon_with_other_work_is_kept(plugin, kinds):
    result = Converted(daemon_set(plugin), by_label=True)

    assert result.kinds == kinds
    assert "keep it running" in result.said("warning")
    assert result.plugins[0].patch is None


def test_nvidias_flag_beats_its_variable_which_beats_its_file():
    file = {"flags": {"migStrategy": "single", "gdsEnabled": True, "mofedEnabled": True}}
    args = ["--mig-strategy", "mixed", "-pass-device-specs", "--fail-on-init-error=false"]
    args += ["--device-list-strategy=envvar", "--device-list-strategy=cdi-cri"]
    result = Converted(
        daemon_set(
            "nvidia",
            env={"MIG_STRATEGY": "none", "GDS_ENABLED": "false", "CONFIG_FILE": "/etc/c/gpu.yaml"},
            mounts={
                "/etc/c": {"configMap": {"name": "c", "items": [{"key": "k", "path": "gpu.yaml"}]}}
            },
            container={"args": args},
        ),
        config_map("c", {"k": yaml.safe_dump(file), "gpu.yaml": "not: this"}),
    )

    assert result.kinds["nvidiaGpu"] == {
        "migStrategy": "mixed",
        "passDeviceSpecs": True,
        "failOnInitError": False,
        "deviceListStrategy": ["envvar", "cdi-cri"],
        "gdsEnabled": False,
        "mofedEnabled": True,
    }
    assert result.said("warning") == ""


def test_nvidias_paths_in_its_container_become_the_hosts():
    env = {"CONTAINER_DRIVER_ROOT": "/drv", "KUBELET_SOCKET": "/k/kubelet.sock"}
    mounts = {"/drv": "/run/nvidia/driver", "/k": "/data/kubelet/device-plugins"}
    result = Converted(daemon_set("nvidia", env=env, mounts=mounts, **GPUS))

    assert result.kinds["nvidiaGpu"] == {"driverRoot": "/run/nvidia/driver"}
    assert result.agent["devicePluginDir"] == "/data/kubelet/device-plugins"


def test_nvidias_file_on_the_host_is_read_from_there():
    plugin = daemon_set("nvidia", env={"CONFIG_FILE": "/c/gpu.yaml"}, mounts={"/c": "/etc/nvidia"})

    assert Converted(plugin).kinds["nvidiaGpu"] == {"configFile": "/host/etc/nvidia/gpu.yaml"}


def test_the_defaults_are_those_of_nvidias_release():
    result = Converted(daemon_set("nvidia/k8s-device-plugin:v0.19.1-ubi9", name="gpu", **GPUS))

    assert result.kinds["nvidiaGpu"]["gdsEnabled"]


def test_nvidias_plugin_on_every_node_is_warned_of():
    assert "set failOnInitError: false" in Converted(daemon_set("nvidia")).said("warning")


def test_the_label_that_the_gpu_operator_flips_does_not_place_the_agent():
    plugin = daemon_set("nvidia", nodeSelector={"nvidia.com/gpu.deploy.device-plugin": "true"})
    plugin["metadata"]["ownerReferences"] = [{"kind": "ClusterPolicy", "controller": True}]
    result = Converted(plugin, by_label=True)

    assert list(result.agent["nodeSelector"]) == [
        "nvidia.com/gpu.present",
        "migrate.dra.hypervisor/nvidia",
    ]
    assert result.plugins[0].patch is None
    assert "ClusterPolicy would undo a patch" in result.said("warning")


@pytest.mark.parametrize(
    ("names", "choice", "unlabelled"),
    [
        (["a", "default"], {"default": "a"}, "a"),
        (["a", "default"], {}, "default"),
        (["a"], {}, "a"),
        (["a", "b"], {"fallbacks": "named,empty"}, "nothing"),
        (["a", "b"], {}, None),
    ],
)
def test_each_of_nvidias_configs_is_a_pool_and_the_fallback_comes_last(names, choice, unlabelled):
    files = {name: {"flags": {"nvidiaDriverRoot": f"/{name}"}} for name in names}
    pools = Converted(*nvidia_with_configs(files, **choice, **GPUS)).values["pools"]

    roots = [
        (pool["nodeSelector"].get(CONFIG_LABEL), kinds_on(pool)["nvidiaGpu"].get("driverRoot"))
        for pool in pools
    ]
    fallback = {None: [], "nothing": [(None, None)]}.get(unlabelled, [(None, f"/{unlabelled}")])
    assert roots == [(name, f"/{name}") for name in names] + fallback


def test_only_a_pool_with_mps_gets_the_root_that_starts_its_daemon():
    files = {"mps": {"sharing": {"mps": SLICED["sharing"]["timeSlicing"]}}, "sliced": SLICED}
    pools = Converted(*nvidia_with_configs(files, **GPUS)).values["pools"]

    assert [kinds_on(pool)["nvidiaGpu"].get("mpsRoot") for pool in pools] == [
        "/run/nvidia/mps",
        None,
    ]


def test_what_nvidia_ignores_is_left_out_and_what_it_refuses_is_an_error():
    resource = {"name": "nvidia.com/gpu", "replicas": 4, "rename": "half", "devices": [0]}
    files = {
        "lax": {"colour": "green", "sharing": {"timeSlicing": {"resources": [resource]}}},
        "bad": {"flags": {"migStrategy": "some"}},
    }
    result = Converted(*nvidia_with_configs(files, **GPUS))

    assert result.kinds["nvidiaGpu"] == SLICED
    assert all(word in result.said("warning") for word in ("colour", "rename", "devices"))
    assert 'the config "bad" is not carried over: flags.migStrategy' in result.said("error")


@pytest.mark.parametrize(("tag", "directory"), [("v25.3.2", None), ("v0.4.0", "/imexd")])
def test_the_compute_domain_plugin_is_read_through_its_shell_script(tag, directory):
    result = Converted(compute_domain_plugin(tag, root="/var/lib/k0s/kubelet"))

    kind = result.kinds["computeDomain"]
    assert kind.pop("daemonConfigDir", None) == directory
    assert kind == {"driverRoot": "/run/nvidia/driver", "daemonNamespaces": ["plugins"]}
    assert result.agent["kubeletDir"] == "/var/lib/k0s/kubelet"
    assert result.said("warning") == 'its script\'s other commands are not run: ["ulimit -n 4096"]'


def test_of_two_daemon_sets_of_one_plugin_the_first_has_the_nodes_that_both_select():
    result = Converted(
        daemon_set("hyperlight", name="a", env={"DEVICE_COUNT": "1"}, nodeSelector={"a": "1"}),
        daemon_set("hyperlight", name="b", env={"DEVICE_COUNT": "2"}, nodeSelector={"b": "1"}),
    )

    counts = [kinds_on(pool)["hypervisor"]["classicCount"] for pool in result.values["pools"]]
    assert counts == [1, 2]
    assert "DaemonSet plugins/a selects too" in result.said("warning")


def test_plugins_that_overlap_in_too_many_ways_are_refused():
    many = [daemon_set("nitro", name=f"n{n}", nodeSelector={f"k{n}": "1"}) for n in range(40)]

    with pytest.raises(DriverError, match="over 128 ways"):
        Converted(*many)


def test_the_patch_keeps_the_plugins_own_affinity_and_changes_no_later_result():
    plugin = daemon_set("nitro", affinity=affinity([("a", "Exists")], [("b", "Exists")]))
    first = Converted(plugin, by_label=True)
    patch = json.loads(shlex.split(first.plugins[0].patch)[-1])["spec"]["template"]["spec"]

    unlabelled = ("migrate.dra.hypervisor/nitro", "DoesNotExist")
    assert patch["affinity"] == affinity(
        [("a", "Exists"), unlabelled], [("b", "Exists"), unlabelled]
    )
    again = Converted(daemon_set("nitro", **patch), by_label=True)
    assert (again.values, again.plugins) == (first.values, first.plugins)


@pytest.mark.parametrize(
    "placement",
    [
        {"nodeSelector": {"a": "1"}, "affinity": affinity([("a", "DoesNotExist")])},
        {"affinity": affinity([])},
        {"nodeSelector": {"kubernetes.io/os": "windows"}},
    ],
)
def test_a_plugin_that_no_node_would_get_is_an_error_even_beside_one_that_is_served(placement):
    result = Converted(daemon_set("hyperlight"), daemon_set("nitro", **placement))

    assert "its nodeSelector" in result.said("error")


def test_a_plugin_with_nothing_to_carry_over_is_an_error():
    plugin, _ = nvidia_with_configs({}, **GPUS)

    result = Converted(plugin, config_map("gpu-configs", {"bad": "flags: {migStrategy: some}"}))

    assert result.values is None
    assert "nothing of the nvidia plugin is carried over" in result.said("error")
