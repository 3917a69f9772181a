"""The values that `migrate` makes: Helm renders them, and the agent's config means the same."""

import itertools
from pathlib import Path

import pytest
import yaml

from dra_driver.agent.config import Config, load_config
from dra_driver.kinds.nvidia.gpu.config import effective_config
from dra_driver.kinds.nvidia.gpu.options import Options, from_variables
from tests.support.migration import (
    CONFIG_LABEL,
    affinity,
    compute_domain_plugin,
    daemon_set,
    generic_plugin,
    nvidia_with_configs,
    run_migrate,
    selects,
)

from .test_chart import Object, RefusedError, helm_on_path, of_kind, render  # noqa: F401

REPLICAS = {"resources": [{"name": "nvidia.com/gpu", "replicas": 4}]}
FILES: Object = {
    "default": {"flags": {"plugin": {"deviceListStrategy": ["cdi-cri"]}}},
    "sliced": {
        "flags": {"migStrategy": "mixed", "plugin": {"deviceIDStrategy": "uuid"}},
        "sharing": {"timeSlicing": REPLICAS | {"renameByDefault": True}},
        "imex": {"channelIDs": [0]},
    },
    "mps": {"sharing": {"mps": REPLICAS}},
}


def pods_from(manifests: list[Object], directory: Path) -> list[Object]:
    """The text that the command prints goes to Helm, whose YAML is not Python's."""
    done = run_migrate(stdin=yaml.safe_dump_all(manifests).encode())
    assert done.returncode == 0, done.stderr
    (directory / "values.yaml").write_bytes(done.stdout)
    rendered = of_kind("DaemonSet", render(None, f"--values={directory}/values.yaml"))
    return [each["spec"]["template"] for each in rendered.values()]


def running(component: str, pods: list[Object]) -> list[Object]:
    return [p for p in pods if p["metadata"]["labels"]["app.kubernetes.io/component"] == component]


def loaded(pod: Object, directory: Path) -> Config:
    file = directory / "config.yaml"
    file.write_text(pod["metadata"]["annotations"]["dra.hypervisor/config"])
    return load_config(file, {})


def on_node(pods: list[Object], labels: dict[str, str]) -> list[Object]:
    return [pod for pod in pods if selects(pod["spec"], labels | {"kubernetes.io/os": "linux"})]


def test_a_toleration_that_compares_numbers_reaches_the_agent(tmp_path: Path) -> None:
    tolerations = [{"key": "sla", "operator": "Gt", "value": "900"}]

    pods = pods_from([daemon_set("hyperlight", tolerations=tolerations)], tmp_path)

    assert [pod["spec"]["tolerations"] for pod in running("agent", pods)] == [tolerations]


def test_every_node_gets_one_agent_with_the_kinds_of_the_plugins_that_ran_there(
    tmp_path: Path,
) -> None:
    has_gpu = [("pci", "In", "1")], [("gpu", "Exists")]
    fuse = {"name": "fuse", "groups": [{"count": 9, "paths": [{"path": "/dev/fuse"}]}]}
    files = {name: FILES[name] for name in ("default", "mps")}
    nvidia, configs = nvidia_with_configs(files, affinity=affinity(*has_gpu))
    plugins = {
        "nvidiaGpu": nvidia,
        "hypervisor": daemon_set("hyperlight", nodeSelector={"vm": "1"}),
        "dpu": daemon_set("dpu", nodeSelector={"vm": "1"}),
        "computeDomain": compute_domain_plugin(affinity=affinity(*has_gpu, [("vm", "In", "2")])),
        "nitroEnclave": daemon_set("nitro", nodeSelector={"vm": "2", "aws": "1"}),
        "hostDevices.fuse": generic_plugin(fuse, affinity=affinity([("aws", "NotIn", "1")])),
    }
    pods = running("agent", pods_from([*plugins.values(), configs], tmp_path))
    kinds = {id(pod): set(loaded(pod, tmp_path).kinds) for pod in pods}

    choices = dict.fromkeys(("pci", "gpu", "vm", "aws"), ("", "1", "2"))
    choices[CONFIG_LABEL] = ("", "default", "mps")
    for values in itertools.product(*choices.values()):
        labels = {key: value for key, value in zip(choices, values, strict=True) if value}
        ran = {
            key for key, one in plugins.items() if selects(one["spec"]["template"]["spec"], labels)
        }
        assert [kinds[id(pod)] for pod in on_node(pods, labels)] == ([ran] if ran else []), labels


def test_each_nvidia_pool_has_the_options_of_its_file_under_the_plugins_variables(
    tmp_path: Path,
) -> None:
    env = {"DEVICE_ID_STRATEGY": "index", "DP_DISABLE_HEALTHCHECKS": "48,63"}
    manifests = nvidia_with_configs(FILES, env=env, nodeSelector={"gpu": "1"})
    pods = pods_from(manifests, tmp_path)

    for label, name in [*zip(FILES, FILES, strict=True), ("", "default")]:
        labels = {"gpu": "1"} | ({CONFIG_LABEL: label} if label else {})
        (pod,) = on_node(running("agent", pods), labels)
        file = tmp_path / name
        file.write_text(manifests[1]["data"][name])
        given = from_variables(env | ({"MPS_ROOT": "/run/nvidia/mps"} if name == "mps" else {}))
        before = effective_config(Options().model_copy(update=given), file).options
        settings = loaded(pod, tmp_path).kinds["nvidiaGpu"].settings
        assert effective_config(settings.over({}), None).options.model_dump() == before.model_dump()
    (daemon,) = running("nvidia-mps", pods)
    assert daemon["spec"]["nodeSelector"][CONFIG_LABEL] == "mps"


def test_text_stays_text_for_helm_and_no_taint_is_newly_tolerated(tmp_path: Path) -> None:
    labels = {"a": "y", "b": "1e3", "c": "0o7", "d": "true", "n": "010"}
    probe = {"name": "probe", "groups": [{"usb": [{"vendor": "0403", "product": "1e10"}]}]}
    hyperlight = daemon_set("hyperlight", env={"DEVICE_UID": "4000000000"}, nodeSelector=labels)

    (pod,) = pods_from([hyperlight, generic_plugin(probe, nodeSelector=labels)], tmp_path)

    assert pod["spec"]["nodeSelector"] == labels | {"kubernetes.io/os": "linux"}
    assert "tolerations" not in pod["spec"]
    kinds = loaded(pod, tmp_path).kinds
    assert kinds["hypervisor"].settings.classic_uid == 4_000_000_000
    assert kinds["hostDevices.probe"].settings.groups[0].usb[0].product == "1e10"


def test_pools_with_one_selector_need_terms_that_exclude_each_other() -> None:
    def pools(*terms: list[tuple[str, ...]]) -> Object:
        required = (next(iter(affinity(term)["nodeAffinity"].values())) for term in terms)
        return {"pools": [{"name": f"p{n}", **one} for n, one in enumerate(required)]}

    render(pools([("a", "In", "1")], [("a", "NotIn", "1"), ("b", "Exists")]))
    with pytest.raises(RefusedError, match="would get no node"):
        render(pools([("a", "In", "1")], [("b", "Exists")]))
