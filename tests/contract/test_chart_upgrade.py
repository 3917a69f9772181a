"""`helm upgrade` from the chart of release 0.1.0, with a Domain that it stored."""

import json
import subprocess

import pytest

from dra_driver.kube.resources import CLAIM_TEMPLATES, DOMAINS
from dra_driver.testing.node import wait_for
from tests.contract.real_server import CRDS, RealServer, succeeds
from tests.support.commands import report
from tests.support.fixtures import REPOSITORY
from tests.support.members import give_address, member, start_controller, status
from tests.support.releases import check_out
from tests.support.rig import uid

RELEASED = "65ac9ad"


@pytest.fixture
def api(tmp_path):
    with RealServer(tmp_path) as server:
        server.client.delete(CRDS, {"metadata": {"name": str(DOMAINS)}})
        wait_for("the CRD to go", lambda: not server.client.items(CRDS))
        yield server.client


@pytest.fixture
def released_chart(tmp_path):
    check_out(RELEASED, tmp_path, "helm/dra-driver")
    return tmp_path / "helm/dra-driver"


def helm(rig, verb, chart):
    command = ["helm", verb, "dra-driver", chart, f"--kubeconfig={rig.kubeconfig}"]
    subprocess.run([*command, f"--namespace={rig.namespace}"], check=True)


def crd_check(rig):
    checks = report(rig, "doctor", "--cluster", flags=False)["checks"]
    return next(check for check in checks if check["check"] == "domain-crd")


def test_the_chart_upgrades_the_crd_and_doctor_notices_the_old_one(rig, released_chart):
    helm(rig, "install", released_chart)
    wait_for("Domains to be served", lambda: succeeds(lambda: rig.api.items(DOMAINS)))
    domain = rig.domain(size=1, settings={"a": "b"}, claimTemplate={"name": "lab"})
    pod, _ = member(rig, domain, "first")
    give_address(rig, pod, "198.18.0.7")

    wait_for("a warning", lambda: crd_check(rig)["status"] == "warning")
    assert "lacks spec.network, spec.artifacts" in crd_check(rig)["message"]
    stored = {"index": 7, "pod": "first", "podUID": uid(pod)}
    rig.api.patch(DOMAINS, domain, {"status": {"memberCount": 1, "members": [stored]}})

    helm(rig, "upgrade", REPOSITORY / "helm/dra-driver")

    wait_for("no warning", lambda: crd_check(rig)["status"] == "ok")
    assert rig.api.get(DOMAINS, domain)["spec"] == domain["spec"]
    start_controller(rig)
    rig.api.patch(DOMAINS, domain, {"spec": {"claimTemplate": {"deviceClasses": ["a.example"]}}})
    wait_for("formed", lambda: status(rig, domain).get("formed"))
    [entry] = status(rig, domain)["members"]
    assert (entry["index"], entry["address"]) == (7, "198.18.0.7")
    wait_for("the edit", lambda: "a.example" in json.dumps(rig.api.items(CLAIM_TEMPLATES)))
