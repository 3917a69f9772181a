"""Domains that were stored before the CRD limited the parts of a claim."""

import subprocess

import pytest
import yaml

from dra_driver.kube.resources import DOMAINS
from dra_driver.kube.transport import ApiError
from dra_driver.testing.node import wait_for
from tests.contract.real_server import CRDS, RealServer, succeeds
from tests.support.fixtures import REPOSITORY
from tests.support.members import condition, member, start_controller, wait_for_indexes

NO_RATCHETING = ["--emulated-version=1.32", "--feature-gates=CRDValidationRatcheting=false"]
DRA_IN_1_32 = ["--feature-gates=DynamicResourceAllocation=true"]
DRA_IN_1_32 += ["--runtime-config=resource.k8s.io/v1beta1=true"]
PAST_THE_LIMITS = {
    "name": "lab",
    "requests": [{"name": "a", "exactly": {"deviceClassName": "a", "selectors": [{"x": 1}] * 40}}],
    "constraints": [{"x": [{}] * 100_000}],
}


def install_crd_for(api, version):
    """The chart's CRD for Kubernetes 1.32 takes all that the earlier releases' took."""
    command = ["helm", "template", REPOSITORY / "helm/dra-driver", f"--kube-version={version}"]
    command += ["--show-only=templates/crd.yaml"]
    crd = yaml.safe_load(subprocess.run(command, capture_output=True, check=True).stdout)
    api.call("PUT", api.path_of(CRDS, crd), api.get(CRDS, crd) | {"spec": crd["spec"]})
    spec = {"claimTemplate": {"name": "a", "constraints": [{"x": 1}]}}
    probe = {"apiVersion": "dra.hypervisor/v1alpha1", "kind": "Domain", "metadata": {"name": "a"}}

    def accepts():
        path = f"{api.path(DOMAINS, 'default')}?dryRun=All"
        return succeeds(lambda: api.call("POST", path, probe | {"spec": spec}))

    wait_for("the new schema", lambda: accepts() == (version == "1.32.0"))


@pytest.mark.parametrize("ratcheting", [True, False])
def test_such_a_domain_stays_whole_gets_a_status_and_can_be_edited(tmp_path, make_rig, ratcheting):
    with RealServer(tmp_path, *([] if ratcheting else NO_RATCHETING + DRA_IN_1_32)) as server:
        rig = make_rig(api := server.client)
        install_crd_for(api, "1.32.0")
        domain = rig.domain(claimTemplate=PAST_THE_LIMITS)
        api.patch(DOMAINS, domain, {"spec": {"settings": {"a": "edited under the CRD for 1.32"}}})

        install_crd_for(api, "1.34.0")  # On 1.32, this is the CRD's file applied by hand.
        start_controller(rig)

        found = wait_for("a status", lambda: condition(rig, domain, "Ready"))
        assert (found["status"], "keep at most" in found["message"]) == ("False", True)
        assert api.get(DOMAINS, domain)["spec"]["claimTemplate"] == PAST_THE_LIMITS
        with pytest.raises(ApiError, match="at most 32"):
            rig.domain("new", claimTemplate=PAST_THE_LIMITS)
        if ratcheting:
            member(rig, domain, "a")
            wait_for_indexes(rig, domain, {"a": 0})
            edit = {"settings": {"a": "b"}, "claimTemplate": {"deviceClasses": ["a"]}}
            api.patch(DOMAINS, domain, {"metadata": {"labels": {"a": "b"}}, "spec": edit})

        mended = {"requests": None, "constraints": None, "deviceClasses": None}
        api.patch(DOMAINS, domain, {"spec": {"claimTemplate": mended}})
        wait_for("a template", lambda: condition(rig, domain, "TemplateReady")["status"] == "True")
