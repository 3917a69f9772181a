"""What a pod sees under /run/domains."""

import json
import os

import pytest

from dra_driver.kube.resources import DOMAINS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.rig import new_namespace, owned_by, parameters, uid


def read(directory, name="settings.json"):
    try:
        return json.loads((directory / name).read_text())
    except FileNotFoundError:  # it was looked up just as an update replaced it
        return None


def test_a_claim_gets_the_settings_the_files_and_its_identity(rig):
    rig.run()
    domain = rig.domain(settings={"snapshot": "v7 \u2603"}, files={"vmm.toml": "a = 1\r\n"})
    pod = rig.pod("sandbox")
    claim = rig.domain_claim(ownerReferences=owned_by(pod))

    container = rig.run_claim(claim)

    facts = {
        "NAME": "lab",
        "NAMESPACE": rig.namespace,
        "UID": uid(domain),
        "DIR": "/run/domains/lab",
    }
    assert container.env == {
        **{f"DRA_DOMAIN_{key}": value for key, value in facts.items()},
        **{f"DRA_DOMAIN_LAB_{key}": value for key, value in facts.items()},
        "DRA_DOMAIN_INDEX": "",
        "DRA_DOMAIN_MAC": "",
    }
    assert "ro" in container.mounts["/run/domains/lab"]["options"]
    directory = container.mounted("/run/domains/lab")
    assert read(directory) == {"snapshot": "v7 \u2603"}
    assert (directory / "files/vmm.toml").read_bytes() == b"a = 1\r\n"
    identity = read(directory, "identity.json")
    assert [identity[key]["uid"] for key in ("claim", "pod", "domain")] == [
        *map(uid, (claim, pod, domain))
    ]
    assert "index" not in identity
    assert all(path.stat().st_mode & 0o004 for path in [directory, *directory.rglob("*")])


def test_an_edit_appears_in_place_in_every_claim_and_is_stored_once(rig):
    rig.run()
    domain = rig.domain(settings={"v": "1"}, files={"old": "x"})
    directories = [rig.run_claim(rig.domain_claim()).mounted("/run/domains/lab") for _ in range(2)]
    mounted = [os.open(directory, os.O_RDONLY) for directory in directories]

    rig.api.patch(
        DOMAINS, domain, {"spec": {"settings": {"v": "2"}, "files": {"old": None, "new": "y"}}}
    )

    for directory, descriptor in zip(directories, mounted, strict=True):
        wait_for("the edit", lambda d=directory: read(d) == {"v": "2"})
        assert os.listdir(directory / "files") == ["new"]
        assert os.fstat(descriptor).st_ino == directory.stat().st_ino
        assert (directory / "files/new").samefile(rig.state / "domains" / uid(domain) / "files/new")
        os.close(descriptor)


@pytest.mark.apart
def test_an_edit_made_while_the_agent_was_down_arrives(rig):
    rig.run()
    domain = rig.domain(settings={"v": "1"})
    directory = rig.run_claim(rig.domain_claim()).mounted("/run/domains/lab")
    rig.crash()
    rig.api.patch(DOMAINS, domain, {"spec": {"settings": {"v": "2"}}})

    rig.run()

    wait_for("the edit", lambda: read(directory) == {"v": "2"})


def test_another_namespaces_domain_is_out_of_reach_even_by_uid(rig):
    rig.run()
    theirs = rig.api.create_domain(new_namespace(rig.api), "lab", settings={"secret": "x"})
    claim = rig.claim(
        {"slot": "domain-0"}, parameters("DomainConfig", domain="lab", uid=uid(theirs))
    )

    with pytest.raises(ClaimError, match="can't use another namespace's domain"):
        rig.prepare(claim)

    assert rig.traces(theirs) == rig.traces(claim) == []


def test_one_claim_may_join_several_domains(rig):
    rig.run()
    configs = []
    for name in ("red", "blue"):
        rig.domain(name, settings={"colour": name})
        config = {"driver": "dra.hypervisor", "parameters": parameters("DomainConfig", domain=name)}
        configs.append({"source": "FromClaim", "requests": [name], "opaque": config})

    container = rig.run_claim(rig.claim({"red": "domain-0", "blue": "domain-1"}, *configs))

    for name in ("red", "blue"):
        assert read(container.mounted(f"/run/domains/{name}")) == {"colour": name}


def test_a_deleted_domain_keeps_its_files_for_its_last_pod_and_its_successor_is_another(rig):
    rig.run()
    old, old_claim = rig.domain(settings={"v": "old"}), rig.domain_claim()
    ids = rig.prepare(old_claim)
    rig.api.delete(DOMAINS, old)
    with pytest.raises(ClaimError, match="not found"):
        rig.prepare(rig.domain_claim())
    rig.domain(settings={"v": "new"})

    assert read(rig.run_claim(rig.domain_claim()).mounted("/run/domains/lab")) == {"v": "new"}
    assert rig.prepare(old_claim) == ids
    assert read(rig.container(ids).mounted("/run/domains/lab")) == {"v": "old"}

    rig.unprepare(old_claim)
    wait_for("the old directory to go", lambda: not rig.traces(old))


def test_a_domain_that_is_being_deleted_takes_no_new_claims(rig):
    rig.run()
    domain = rig.api.patch(
        DOMAINS, rig.domain(), {"metadata": {"finalizers": ["example.com/hold"]}}
    )
    rig.api.delete(DOMAINS, domain)

    with pytest.raises(ClaimError, match="is being deleted"):
        rig.prepare(rig.domain_claim())


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"files": {"../escape": ""}}, 'a file named "../escape"'),
        ({"files": {"..data": ""}}, 'a file named "..data"'),
        ({"settings": {"big": "\u2603" * 90_000}}, "keep at most 262144"),
    ],
)
def test_what_the_crd_would_refuse_never_reaches_the_disk(rig, server, spec, reason):
    rig.run()
    good, bad = rig.domain(settings={"v": "1"}), rig.domain("bad", **spec)
    directory = rig.run_claim(rig.domain_claim()).mounted("/run/domains/lab")

    with pytest.raises(ClaimError, match=reason):
        rig.prepare(rig.domain_claim("bad"))
    rig.api.patch(DOMAINS, good, {"spec": spec})
    rig.api.patch(DOMAINS, good, {"status": {"members": [{"index": 0, "pod": "a"}]}})

    rig.agent.wait_for_log("its pods keep the settings and files that they have")
    wait_for("the members all the same", lambda: read(directory, "peers.json"))
    assert rig.traces(bad) == []
    assert (read(directory), os.listdir(directory / "files")) == ({"v": "1"}, [])


def test_the_agent_asks_only_about_what_its_node_holds(rig, server):
    rig.domain("unrelated")
    rig.domain()
    claim = rig.domain_claim()
    server.requests.clear()

    rig.run(cleanupInterval="100ms").wait_for_log("published")
    rig.prepare(claim)

    def watches():
        return {r.query.get("fieldSelector") for r in server.requests if "watch" in r.query}

    wait_for("three watches", lambda: len(watches()) == 3)
    slices = f"spec.nodeName={rig.name},spec.driver=dra.hypervisor"
    assert watches() == {f"metadata.name={rig.name}", "metadata.name=lab", slices}
    lists = [request for request in server.requests if "limit" in request.query]
    assert [request.path for request in lists if "fieldSelector" not in request.query] == []


@pytest.mark.parametrize("new_claim", [False, True], ids=["by-the-watch", "by-a-prepare"])
def test_edits_arrive_after_an_etcd_restore_has_turned_versions_back(rig, new_claim):
    rig.run()
    domain = rig.domain(settings={"v": "1"})
    directory = rig.run_claim(rig.domain_claim()).mounted("/run/domains/lab")
    rig.stop()
    origin = rig.state / "origins" / f"{uid(domain)}.json"
    origin.write_text(json.dumps(json.loads(origin.read_text()) | {"version": "999999999"}))
    rig.api.patch(DOMAINS, domain, {"spec": {"settings": {"v": "2"}}})

    rig.run()

    if new_claim:
        assert read(rig.run_claim(rig.domain_claim()).mounted("/run/domains/lab")) == {"v": "2"}
    wait_for("the edit", lambda: read(directory) == {"v": "2"})
