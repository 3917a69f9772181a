"""One node and one controller, with 200 five-member Domains."""

import json
from concurrent.futures import ThreadPoolExecutor

from dra_driver.domains.members import mac_address
from dra_driver.kube.resources import DOMAINS, PODS
from dra_driver.testing.node import wait_for
from tests.contract.real_server import RealServer
from tests.support.members import member, start_controller
from tests.support.rig import uid

NAMES = [f"lab-{number}" for number in range(200)]


def in_parallel(work, items):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(work, items))


def generation(rig, label):
    """Each Domain with its five prepared claims. Its pods have the same names each time."""

    def form(name):
        domain = rig.domain(name, settings={"generation": label, "name": name})
        pods, claims = zip(*(member(rig, domain, f"{name}-{n}") for n in range(5)), strict=True)
        return domain, pods, claims

    formed = in_parallel(form, NAMES)
    for answers in in_parallel(lambda one: rig.plugin().prepare(*one[2]), formed):
        assert [answer.error for answer in answers.values()] == [""] * 5
    return formed


def check(rig, formed, label):
    for domain, pods, claims in formed:
        name = domain["metadata"]["name"]
        directories = [rig.state / "claims" / uid(claim) / name for claim in claims]

        def read(file, directories=directories):
            return [json.loads((directory / file).read_text()) for directory in directories]

        assert read("settings.json") == [{"generation": label, "name": name}] * 5
        slots = {(one["index"], one["mac"]) for one in read("identity.json")}
        assert slots == {(index, mac_address(uid(domain), index)) for index in range(5)}
        for peers in read("peers.json"):
            assert {peer["podUID"] for peer in peers} == set(map(uid, pods))


def delete(rig, resource, objects):
    in_parallel(lambda one: rig.api.delete(resource, one), objects)


def test_domains_made_again_under_the_same_names_are_different_domains(tmp_path, make_rig):
    with RealServer(tmp_path) as server:
        rig = make_rig(server.client)
        rig.run(rescanInterval="30s")
        start_controller(rig)
        old = generation(rig, "old")
        wait_for("the last files", lambda: settles(rig, old, "old"), 120)
        delete(rig, DOMAINS, [domain for domain, _, _ in old])
        delete(rig, PODS, [pod for _, pods, _ in old for pod in pods])

        new = generation(rig, "new")  # beside the old claims, which linger
        wait_for("the last files", lambda: settles(rig, new, "new"), 120)
        check(rig, old, "old")

        in_parallel(lambda one: rig.plugin().unprepare(*one[2]), old)
        wanted = {uid(domain) for domain, _, _ in new}
        wait_for("the old domains to go", lambda: directories(rig) == wanted, 120)
        check(rig, new, "new")

        delete(rig, DOMAINS, [domain for domain, _, _ in new])
        in_parallel(lambda one: rig.plugin().unprepare(*one[2]), new)
        wait_for("a clean node", lambda: not directories(rig), 120)
        assert list((rig.state / "claims").iterdir()) == []
        assert [path.name for path in rig.cdi_dir.iterdir()] == ["hyperlight.json"]


def settles(rig, formed, label):
    try:
        check(rig, formed, label)
    except (AssertionError, FileNotFoundError):
        return False
    return True


def directories(rig):
    return {path.name for path in (rig.state / "domains").iterdir()}
