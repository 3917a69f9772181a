"""The ways to install the chart other than `helm install` of a checkout."""

import json
import subprocess

import pytest
import yaml

from dra_driver.kube.resources import CLASSES, CONFIG_MAPS, DOMAINS, PODS
from dra_driver.kube.transport import ApiError
from dra_driver.testing.node import wait_for
from tests.chart.test_chart import CHART, ONLINE, helm_on_path, of_kind, render  # noqa: F401
from tests.chart.test_dependency import parent
from tests.chart.test_openshift import EVERY_POD
from tests.chart.test_release import output, package
from tests.contract.real_server import CRDS, RealServer, succeeds
from tests.support.rig import NAMESPACES

EVERYTHING = {"agent": {"config": {"kinds": EVERY_POD | {"computeDomain": {}}}}}


@pytest.fixture
def api(tmp_path):
    """Like GKE's, this server keeps the critical priority classes to namespaces with a quota."""
    version = "apiserver.config.k8s.io/v1"
    classes = ["system-node-critical", "system-cluster-critical"]
    scopes = [{"scopeName": "PriorityClass", "operator": "In", "values": classes}]
    quotas = {"apiVersion": version, "kind": "ResourceQuotaConfiguration"}
    quotas["limitedResources"] = [{"resource": "pods", "matchScopes": scopes}]
    plugins = [{"name": "ResourceQuota", "configuration": quotas}]
    admission = {"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins}
    (tmp_path / "admission.json").write_text(json.dumps(admission))
    flags = "--allow-privileged", "--admission-control-config-file=admission.json"
    with RealServer(tmp_path, *flags) as server:
        server.client.delete(CRDS, {"metadata": {"name": str(DOMAINS)}})
        wait_for("the CRD to go", lambda: not server.client.items(CRDS))
        yield server.client


@pytest.fixture
def run(api, tmp_path):
    """Run kubectl or helm against the server."""
    api.write_kubeconfig(tmp_path / "kubeconfig")

    def run(program, *arguments):
        flags = [f"--cache-dir={tmp_path}/cache"] if program == "kubectl" else []
        command = [program, *arguments, f"--kubeconfig={tmp_path}/kubeconfig", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr or done.stdout
        return done.stdout

    return run


def changed(applied):
    return [line for line in applied.splitlines() if not line.endswith(" unchanged")]


def test_install_yaml_applies_in_one_go_and_starts_no_pod_that_could_fail(api, run, tmp_path):
    manifest = package(tmp_path / "checkout") / "install.yaml"

    run("kubectl", "apply", "-f", manifest)

    assert api.items(PODS) == []
    assert api.items(CLASSES)
    wait_for("Domains to be served", lambda: succeeds(lambda: api.items(DOMAINS)))
    namespace = api.get(NAMESPACES, {"metadata": {"name": "dra-driver"}})
    assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged"
    workloads = run("kubectl", "get", "-n", "dra-driver", "daemonsets,deployments", "-o", "json")
    pods = [one["spec"]["template"]["spec"] for one in json.loads(workloads)["items"]]
    assert len(pods) == 2
    assert all(pod["containers"][0]["image"].startswith("example.com/team/") for pod in pods)
    for number, spec in enumerate(pods):
        pod = {"metadata": {"namespace": "dra-driver", "name": f"pod-{number}"}, "spec": spec}
        wait_for("admission", lambda pod=pod: succeeds(lambda: api.create(PODS, pod)))
        with pytest.raises(ApiError, match="insufficient quota"):
            api.create(PODS, pod | {"metadata": {"namespace": "default", "name": "elsewhere"}})


@pytest.mark.parametrize("flags", [[], ["--server-side"]])
def test_a_later_sync_finds_no_drift_and_keeps_what_the_controller_wrote(api, run, tmp_path, flags):
    """Argo CD applies in either way, and Flux finds drift by a server-side dry run."""
    objects = render(EVERYTHING, ONLINE, "--no-hooks")
    manifest = tmp_path / "rendered.yaml"
    manifest.write_text(yaml.dump_all(objects))
    api.create(NAMESPACES, {"metadata": {"name": "drivers"}})
    run("kubectl", "apply", "-f", manifest, *flags)
    addresses = of_kind("ConfigMap", objects)["dra-driver-cluster-addresses"]
    api.patch(CONFIG_MAPS, addresses, {"data": {"written": "by the controller"}})

    assert run("kubectl", "diff", "-f", manifest, *flags) == ""
    applied = run("kubectl", "apply", "-f", manifest, *flags)

    assert flags or changed(applied) == []
    assert api.get(CONFIG_MAPS, addresses)["data"] == {"written": "by the controller"}


def test_the_longest_release_name_and_an_alias_give_valid_objects(run, tmp_path):
    chart = parent(tmp_path, "dra-driver", {"VM_Hosts": EVERYTHING}, alias="VM_Hosts")

    run("helm", "install", "r" * 53, chart)

    assert "helm.sh/hook: test" in run("helm", "get", "hooks", "r" * 53)


def test_a_version_with_build_metadata_gives_valid_labels(run, tmp_path):
    """Flux adds a revision to the chart's version, and pipelines do so to the app's."""
    version = f"0.2.0+{'a' * 56}.1234"
    output(
        "helm", "package", CHART, f"--version={version}", f"--app-version={version}", cwd=tmp_path
    )

    run("helm", "install", "a", tmp_path / f"dra-driver-{version}.tgz", "--set=image.tag=0.2.0")

    assert f"version=0.2.0_{'a' * 56}," in run("kubectl", "get", "daemonsets", "--show-labels")
