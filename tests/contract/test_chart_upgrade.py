"""`helm upgrade` from the chart of release 0.1.0, with a Domain that it stored."""

import json
import subprocess

import pytest

from dra_driver.kube.untyped import CLAIM_TEMPLATES, DOMAINS
from dra_driver.testing.node import wait_for
from tests.contract.real_server import CRDS, RealServer, succeeds
from tests.support.commands import report
from tests.support.fixtures import REPOSITORY
from tests.support.members import give_address, member, start_controller, status
from tests.support.needs import lacks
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
    command = ["git", "archive", RELEASED, "helm/dra-driver"]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=False)
    if archive.returncode:
        lacks(f"needs commit {RELEASED}: fetch the whole history")
    subprocess.run(["tar", "-x"], cwd=tmp_path, input=archive.stdout, check=True)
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
    give_address(rig, member(rig, domain, "first")[0], "198.18.0.7")
    start_controller(rig)

    def has_address():
        return [entry["address"] for entry in status(rig, domain).get("members", [])] == [
            "198.18.0.7"
        ]

    wait_for("the member", has_address)
    wait_for("a warning", lambda: crd_check(rig)["status"] == "warning")
    assert "lacks spec.network, spec.artifacts" in crd_check(rig)["message"]
    [template] = rig.api.items(CLAIM_TEMPLATES, rig.namespace)

    helm(rig, "upgrade", REPOSITORY / "helm/dra-driver")

    wait_for("no warning", lambda: crd_check(rig)["status"] == "ok")
    assert rig.api.get(DOMAINS, domain)["spec"] == domain["spec"]
    assert uid(rig.api.get(CLAIM_TEMPLATES, template)) == uid(template)
    rig.api.patch(DOMAINS, domain, {"spec": {"claimTemplate": {"deviceClasses": ["a.example"]}}})
    wait_for("formed", lambda: status(rig, domain).get("formed"))
    assert has_address()
    wait_for("the edit", lambda: "a.example" in json.dumps(rig.api.items(CLAIM_TEMPLATES)))
