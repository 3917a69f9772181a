"""What the API server lets into a Domain."""

import json
from collections.abc import Iterator

import pytest

from .harness.cluster import Cluster, Object
from .harness.commands import CommandError
from .harness.namespace import Namespace, new_namespace

LIMIT = 256 * 1024


@pytest.fixture(scope="module")
def namespace(cluster: Cluster) -> Iterator[Namespace]:
    with new_namespace(cluster) as made:
        yield made


def domain(name: str, spec: Object) -> Object:
    return {
        "apiVersion": "dra.hypervisor/v1alpha1",
        "kind": "Domain",
        "metadata": {"name": name},
        "spec": spec,
    }


def test_a_domain_at_every_limit_is_accepted(namespace: Namespace) -> None:
    settings = {f"{n:03}": "" for n in range(256)}
    files = {f".{n:0252}": "" for n in range(64)}
    settings["000"] = "x" * (LIMIT - sum(map(len, [*settings, *files])))
    spec = {"settings": settings, "files": files, "size": 1024}

    namespace.create(domain("full", spec))

    assert namespace.get("domain", "full")["spec"] == spec


@pytest.mark.parametrize(
    ("spec", "rule"),
    [
        ({"files": {"a/b": ""}}, "a file name is"),
        ({"files": {".": ""}}, "a file name is"),
        ({"files": {"..data": ""}}, "a file name is"),
        ({"files": {"a\n": ""}}, "a file name is"),
        ({"files": {"a" * 254: ""}}, "a file name is"),
        ({"files": {str(n): "" for n in range(65)}}, "at most 64"),
        ({"settings": {str(n): "" for n in range(257)}}, "at most 256"),
        ({"settings": {"vcpus": 2}}, "must be of type string"),
        ({"settings": {"a": "x" * (LIMIT - 1)}, "files": {"b": ""}}, "256 KiB"),
        ({"files": {"a": "é" * (LIMIT // 2)}}, "256 KiB"),
        ({"size": 0}, "greater than or equal to 1"),
        ({"size": 1025}, "less than or equal to 1024"),
        ({"claimTemplate": {"name": "Not_A_Name"}}, "should match"),
    ],
)
def test_a_domain_past_a_limit_is_refused(namespace: Namespace, spec: Object, rule: str) -> None:
    with pytest.raises(CommandError, match=rule):
        namespace.create(domain("bad", spec))


@pytest.mark.parametrize(
    ("name", "before", "patch"),
    [
        ("changed", {"claimTemplate": {"name": "a"}}, {"claimTemplate": {"name": "b"}}),
        ("removed", {"claimTemplate": {"name": "a"}}, {"claimTemplate": None}),
        ("emptied", {"claimTemplate": {"name": "a"}}, None),
        ("added", {}, {"claimTemplate": {"name": "a"}}),
    ],
)
def test_the_claim_template_is_immutable(
    namespace: Namespace, name: str, before: Object, patch: Object | None
) -> None:
    namespace.create(domain(name, before))
    command = ["patch", "domain", name, "--type=merge", "--patch"]
    namespace.kubectl(*command, json.dumps({"spec": {"size": 2}}))

    with pytest.raises(CommandError, match="claimTemplate is immutable"):
        namespace.kubectl(*command, json.dumps({"spec": patch}))
