"""What the current releases of the smaller plugins have in their manifests."""

import pytest

from dra_driver.model.errors import InputError
from tests.support.migration import compute_domain_plugin, daemon_set, variables
from tests.unit.migration.test_plugins import Converted

CHART_DEFAULTS = {
    "IMEX_MODE": "driverManaged",
    "IMEX_ISOLATION": "domain",
    "IMEX_HOST_SOCKET_PATH": "/etc/nvidia-imex/imex_ctrl.sock",
    "GPU_CLIQUE_LABEL_ENABLED": "false",
    "FEATURE_GATES": "ComputeDomainCliques=true,",
}


def convert_compute_domains(tag="v0.5.0", flags=(), **env):
    plugin = compute_domain_plugin(tag)
    [container] = plugin["spec"]["template"]["spec"]["containers"]
    container |= {"command": ["compute-domain-kubelet-plugin"], "args": list(flags)}
    container["env"] += variables(**CHART_DEFAULTS | env)
    return Converted(plugin)


def test_the_dpu_operator_goes_on_ignoring_the_vendors_health():
    result = Converted(daemon_set("dpu"))

    assert result.kinds == {"dpu": {"trustVendorHealth": False}}
    assert "how to take over" in result.said("note")


def test_a_compute_domain_plugin_of_an_unknown_release_needs_no_setting_and_no_warning():
    result = convert_compute_domains("latest")

    assert "daemonConfigDir" not in result.kinds["computeDomain"]
    assert (result.said("warning"), result.said("error")) == ("", "")


@pytest.mark.parametrize(
    ("given", "level", "words"),
    [
        ({"IMEX_MODE": "hostManaged"}, "error", "keep NVIDIA's plugin"),
        ({"flags": ["--imex-mode", "hostManaged"]}, "error", "keep NVIDIA's plugin"),
        ({"GPU_CLIQUE_LABEL_ENABLED": "true"}, "warning", "nvidia.com/gpu.clique"),
        ({"flags": ["--gpu-clique-label-enabled"]}, "warning", "nvidia.com/gpu.clique"),
        ({"FEATURE_GATES": "A=true,CrashOnNVLinkFabricErrors=false,"}, "warning", "NVLink fabric"),
    ],
)
def test_a_compute_domain_feature_that_the_agent_lacks_is_named(given, level, words):
    assert words in convert_compute_domains(**given).said(level)


def test_the_cluster_domain_in_awss_chart_is_no_cause_for_a_warning():
    plugin = daemon_set("nitro", env={"KUBERNETES_CLUSTER_DOMAIN": "cluster.local"})

    assert Converted(plugin).said("warning") == ""


def test_kubevirts_device_count_is_carried_over():
    def convert(count):
        return Converted(daemon_set("kubevirt", container={"args": ["--max-devices", count]}))

    assert convert("2000").kinds == {"vm": {"kubevirt": True, "kubevirtCount": 2000}}
    with pytest.raises(InputError, match="kubevirtCount"):
        convert("many")
