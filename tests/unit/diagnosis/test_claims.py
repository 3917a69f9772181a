import os
from datetime import UTC, datetime, timedelta

from dra_driver.agent.kubelet.wire.pod_resources_pb2 import PodResources
from tests.support.commands import command, every_file, report
from tests.support.rig import HYPERLIGHT, owned_by, uid


def held(rig):
    return report(rig, "claims", cluster=False)["claims"]


def backdate(path, **age):
    moment = (datetime.now(UTC) - timedelta(**age)).replace(microsecond=0)
    os.utime(path, (moment.timestamp(), moment.timestamp()))
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def test_it_lists_claims_with_their_pods_devices_domains_and_age(rig):
    rig.run()
    rig.domain("lab")
    slot = rig.domain_claim("lab", name="slot", ownerReferences=owned_by(rig.pod("member")))
    shared = rig.claim({"vm": "kvm-1"}, name="shared")
    rig.prepare(slot)
    rig.prepare(shared)
    for name in ("one", "two"):
        pod = PodResources(namespace=rig.namespace, name=name)
        pod.containers.add().dynamic_resources.add(
            claim_namespace=rig.namespace, claim_name="shared"
        )
        rig.kubelet.pods.append(pod)
    since = backdate(rig.state / "claims" / f"{uid(slot)}.json", hours=3, minutes=1)
    while_running = held(rig)
    rig.stop()
    before = every_file(rig.root)

    first, second = held(rig)

    assert [first, second] == while_running
    assert first == {
        "route": "dra",
        "pods": [f"{rig.namespace}/member"],
        "devices": ["domain-0"],
        "state": "held",
        "since": since,
        "claim": f"{rig.namespace}/slot",
        "claimUid": uid(slot),
        "resource": None,
        "domains": ["lab"],
    }
    assert second["pods"] == [f"{rig.namespace}/one", f"{rig.namespace}/two"]
    row = command(rig, "claims").stdout.splitlines()[1].split()
    assert row == [*first["pods"], "dra", first["claim"], "domain-0", "lab", "held", "3h"]
    assert every_file(rig.root) == before


def test_it_lists_classic_pods_of_our_names_even_once_the_device_is_gone(rig):
    rig.kubelet.admit("sandbox", HYPERLIGHT, ["kvm-7", "kvm-2"])
    rig.kubelet.admit("stranger", "example.com/other", ["x"])
    (directory := rig.kubelet.root / "pods" / "uid-of-sandbox").mkdir(parents=True)
    since = backdate(directory, days=9)
    rig.host.remove("/dev/kvm")

    [one] = held(rig)

    assert (one["pods"], one["route"], one["resource"]) == (
        ["default/sandbox"],
        "classic",
        HYPERLIGHT,
    )
    assert (one["devices"], one["since"]) == (["kvm-2", "kvm-7"], since)


def test_a_pod_that_only_the_checkpoint_has_is_unconfirmed_until_its_directory_goes(rig):
    rig.kubelet.admit("slow", HYPERLIGHT, ["kvm-0"], init=True)

    [one] = held(rig)
    assert (one["pods"], one["state"], one["since"]) == (["uid-of-slow"], "unconfirmed", None)

    (rig.kubelet.root / "pods").mkdir()
    assert command(rig, "claims").stdout == f"Nothing is held on {rig.name}.\n"


def test_an_unreadable_record_is_listed_and_left_where_it_is(rig):
    (rig.state / "claims").mkdir(parents=True)
    (record := rig.state / "claims" / "cut.json").write_text('{"claim"')

    [one] = held(rig)

    assert (one["claimUid"], one["state"]) == ("cut", "unreadable")
    assert record.exists()


def test_a_silent_kubelet_is_named_and_the_checkpoint_still_shown(rig):
    rig.kubelet.admit("sandbox", HYPERLIGHT, ["kvm-0"])
    rig.kubelet.stop()
    (rig.kubelet.root / "pod-resources" / "kubelet.sock").touch()

    done = command(rig, "claims")

    assert done.returncode == 1
    assert "uid-of-sandbox" in done.stdout
    [line] = done.stderr.splitlines()
    assert "can't ask the kubelet" in line


def test_a_pods_name_can_not_drive_the_terminal(rig):
    rig.kubelet.admit("a\x1b[2J\nb", HYPERLIGHT, ["kvm-0"])

    assert r"default/a\x1b[2J\nb" in command(rig, "claims").stdout
