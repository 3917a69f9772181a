"""A download belongs to the claims that wait for it. The agent runs as a process."""

import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from dra_driver.kube.resources import DOMAINS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.node import wait_for
from tests.support.members import member, start_controller
from tests.support.releases import released_program
from tests.support.rig import new_namespace, uid
from tests.unit.artifacts.cache_node import (
    MIB,
    add_gzip,
    cache_of,
    cache_unheld,
    claim_for,
    claim_of_several,
    config,
    edit,
    files_of,
    metric,
    noise,
    run,
    run_staged,
    stage,
    states,
    time_out,
    under_way,
    with_pod,
)

pytestmark = pytest.mark.apart

CONTENT, HALF = noise(0), MIB // 2


def slow(images, content=CONTENT, name="disk"):
    return images.add(f"/ci/slow/{name}", content, pause_at=len(content) // 2)


def paths(images):
    return [path for path, _ in images.requests]


def holds(rig, claim):
    return [key for key in cache_of(rig).holds.held_by(uid(claim)) if key.startswith("artifact.")]


def test_slow_servers_keep_no_namespace_from_its_turn_and_stop_with_their_domains(rig, images):
    run(rig, images)
    domains = []
    for names in ("abc", "def"):
        rig.namespace = new_namespace(rig.api)
        domains.append(rig.domain(artifacts=[slow(images, noise(name), name) for name in names]))
        time_out(rig, rig.domain_claim())
    wait_for("six downloads", lambda: under_way(rig) == set("abcdef"))

    rig.namespace = new_namespace(rig.api)
    healthy = images.add("/ci/disk", CONTENT), add_gzip(images, "/ci/packed", CONTENT)
    rig.prepare(claim_for(rig, "lab", *healthy), seconds=20)
    assert under_way(rig) == set("abcdef")

    for domain in domains:
        rig.api.delete(DOMAINS, domain)
    wait_for("their parts to go", lambda: states(rig).keys() == {"disk", "packed"}, seconds=20)
    assert len(images.requests) == 8


def test_a_download_stops_with_the_last_claim_that_waits_and_the_next_resumes_it(rig, images):
    run(rig, images)
    first, second = claim_for(rig, "lab", slow(images)), rig.domain_claim()
    for claim in (first, second):
        time_out(rig, claim, "(50%)")

    rig.unprepare(first)
    time_out(rig, second)
    assert (under_way(rig), len(images.requests)) == ({"disk"}, 1)
    rig.unprepare(second)

    wait_for("the download to stop", lambda: not under_way(rig), seconds=10)
    assert states(rig) == {"disk": "stopped"}
    wait_for("the metric", lambda: metric(rig, "artifact_bytes", state="stopped") == HALF)
    assert rig.traces(first) == rig.traces(second) == []
    images.resume()
    assert files_of(rig, rig.domain_claim()) == {"disk": CONTENT}
    assert images.headers("Range") == [None, f"bytes={HALF}-"]


@pytest.mark.parametrize("off_by", [1, -1])
def test_a_domain_with_a_wrong_size_fails_alone(rig, images, off_by):
    run(rig, images)
    right = claim_for(rig, "right", artifact := slow(images))
    wrong = claim_for(rig, "wrong", artifact | {"size": MIB + off_by})
    time_out(rig, right, "(50%)")

    time_out(rig, wrong)
    assert [item.size for item in cache_of(rig).items()] == [MIB]
    images.resume()

    assert files_of(rig, right) == {"disk": CONTENT}
    with pytest.raises(ClaimError, match=rf'domain "wrong": .* the Domain says {MIB + off_by}'):
        rig.prepare(wrong)
    assert files_of(rig, rig.domain_claim("right")) == {"disk": CONTENT}
    assert metric(rig, "artifact_downloads_total", result="complete") == 1


@pytest.mark.parametrize("mistake", ["size", "url", "decompress"])
def test_no_mistake_in_one_domain_costs_another_its_part(rig, images, mistake):
    run(rig, images)
    right = claim_for(rig, "right", artifact := slow(images))
    time_out(rig, right, "(50%)")
    rig.unprepare(right)
    change = {
        "size": {"size": HALF - 1},
        "url": {"url": images.add("/ci/other", b"other", honours_ranges=False)["url"]},
        "decompress": {"decompress": "xz"},
    }[mistake]

    with pytest.raises(ClaimError, match='of domain "wrong"'):
        rig.prepare(claim_for(rig, "wrong", artifact | change))

    images.resume()
    assert files_of(rig, rig.domain_claim("right")) == {"disk": CONTENT}
    assert images.headers("Range")[-1] == f"bytes={HALF}-"


def test_two_domains_with_different_urls_both_get_the_file_from_the_faster(rig, images):
    run(rig, images, wakePods=True)
    patient = with_pod(rig, claim_for(rig, "slow", artifact := slow(images)))
    time_out(rig, patient, "(50%)")

    assert files_of(rig, claim_for(rig, "fast", images.add("/ci/disk", CONTENT)))["disk"] == CONTENT

    wait_for("the waking", lambda: "woke pod" in rig.agent.log, seconds=4)
    assert files_of(rig, patient) == {"disk": CONTENT}
    assert not under_way(rig)
    digest = artifact["sha256"]
    assert sorted(path.name for path in rig.state.glob("artifacts/*/*")) == [
        digest,
        f"{digest}.json",
    ]


def test_an_edit_to_a_mirror_takes_effect_with_no_further_prepare(rig, images):
    run(rig, images, wakePods=True)
    domain, claim = rig.domain(artifacts=[slow(images)]), with_pod(rig, rig.domain_claim())
    time_out(rig, claim, "(50%)")

    edit(rig, domain, images.add("/ci/mirror/disk", CONTENT))

    wait_for("the waking", lambda: "woke pod" in rig.agent.log, seconds=20)
    assert files_of(rig, claim) == {"disk": CONTENT}
    assert paths(images) == ["/ci/slow/disk", "/ci/mirror/disk"]
    assert images.headers("Range") == [None, f"bytes={HALF}-"]


@pytest.mark.parametrize("files", [{}, {"other": b"another file"}])
def test_a_waiting_prepare_gets_what_the_domain_names_after_an_edit(rig, images, files):
    run(rig, images)
    domain, claim = rig.domain(artifacts=[slow(images)]), rig.domain_claim()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(files_of, rig, claim)
        wait_for("the download", lambda: images.requests)

        edit(rig, domain, *(images.add(f"/ci/{name}", files[name]) for name in files))

        assert waiting.result(timeout=20) == files
    assert len(holds(rig, claim)) == len(files)
    wait_for("the part to go", lambda: states(rig).keys() == files.keys(), seconds=20)


def test_removing_all_artifacts_wakes_the_pod_that_waits_for_them(rig, images):
    run(rig, images, wakePods=True)
    domain, claim = rig.domain(artifacts=[slow(images)]), with_pod(rig, rig.domain_claim())
    time_out(rig, claim)

    edit(rig, domain)

    wait_for("the waking", lambda: "woke pod" in rig.agent.log, seconds=20)
    assert (files_of(rig, claim), holds(rig, claim)) == ({}, [])


@pytest.mark.parametrize("mistake", [{"sha256": "0" * 64}, {"url": "https://127.0.0.1:9/disk"}])
def test_correcting_an_entry_wakes_only_the_pods_that_it_refused(rig, images, mistake):
    run(rig, images, wakePods=True)
    artifact = images.add("/ci/disk", CONTENT)
    domains, claims = {}, {}
    for name in ("left", "corrected"):
        domains[name] = rig.domain(name, artifacts=[artifact | mistake])
        claims[name] = with_pod(rig, rig.domain_claim(name), name)
        with pytest.raises(ClaimError, match=f'of domain "{name}"'):
            rig.prepare(claims[name])
    rig.api.patch(DOMAINS, domains["left"], {"spec": {"settings": {"is": "edited"}}})

    edit(rig, domains["corrected"], artifact)

    rig.agent.wait_for_log(f"woke pod {rig.namespace}/corrected")
    edit(rig, domains["corrected"], images.add("/ci/next", b"next"))
    assert files_of(rig, claims["corrected"]) == {"next": b"next"}
    assert rig.agent.log.count("woke pod") == 1


def test_an_edit_between_a_prepares_read_and_its_wait_is_not_missed(rig, images):
    """A member's Prepare waits for its index in between."""
    run(rig, images)
    domain = rig.domain(artifacts=[slow(images)])
    _, claim = member(rig, domain, "first")
    shown = rig.state / "domains" / uid(domain) / "..data/settings.json"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(files_of, rig, claim)
        wait_for("the read", shown.exists)
        spec = {"artifacts": [images.add("/ci/new", b"new")], "settings": {"is": "edited"}}
        rig.api.patch(DOMAINS, domain, {"spec": spec})
        wait_for("the edit", lambda: "edited" in shown.read_text())

        start_controller(rig)

        assert waiting.result() == {"new": b"new"}
    assert paths(images) == ["/ci/new"]


def test_a_claim_with_two_domains_downloads_for_both_at_once_and_follows_either(rig, images):
    run(rig, images)
    shared = images.add("/ci/shared", b"in both")
    one = rig.domain("one", artifacts=[slow(images, noise(1), "a"), shared])
    rig.domain("two", artifacts=[slow(images, noise(2), "b"), shared])
    time_out(rig, claim := claim_of_several(rig, "one", "two"))
    wait_for("both", lambda: under_way(rig) == {"a", "b"})

    edit(rig, one, images.add("/ci/c", b"c"))

    wait_for("the edit", lambda: states(rig).get("c") == "cached")
    images.resume()
    assert files_of(rig, claim) == {"b": noise(2), "c": b"c", "shared": b"in both"}
    assert (len(holds(rig, claim)), len(images.requests)) == (3, 4)


def test_the_pod_is_woken_with_no_pause_after_its_download(rig, images):
    """The best of three counts, so that a busy machine can't fail it, and a fixed pause must."""
    run(rig, images, wakePods=True)
    delays = []
    for number in range(3):
        images.resumed.clear()
        claim = claim_for(rig, f"lab-{number}", slow(images, b"file %d" % number))
        time_out(rig, with_pod(rig, claim, f"pod-{number}"))
        images.resume()
        rig.agent.wait_for_log("downloaded artifact", number + 1)
        ended = time.monotonic()
        rig.agent.wait_for_log(f"woke pod {rig.namespace}/pod-{number}")
        delays.append(time.monotonic() - ended)

    assert min(delays) < 0.2
    assert rig.agent.log.count("woke pod") == 3


@pytest.mark.parametrize("jump", [-86400, 86400])
def test_a_failure_backs_off_whatever_the_wall_clock_does_until_an_edit(rig, images, jump):
    run_staged(rig, images)
    artifact = images.add("/ci/disk", CONTENT)
    domain = rig.domain(artifacts=[artifact | {"url": f"{images.url}/ci/dsik"}])
    with pytest.raises(ClaimError, match="404 Not Found"):
        rig.prepare(claim := rig.domain_claim())

    stage(rig, clock=jump)

    with pytest.raises(ClaimError, match="404 Not Found") as refusal:
        rig.prepare(claim)
    assert int(re.search(r"the next attempt is in (\d+) s", str(refusal.value))[1]) <= 10
    assert len(images.requests) == 1
    edit(rig, domain, artifact)
    assert files_of(rig, claim) == {"disk": CONTENT}


def test_a_file_goes_once_the_last_of_its_domains_has(rig, images):
    run(rig, images)
    artifact = images.add("/ci/disk", CONTENT)
    domains = [rig.domain(name, artifacts=[artifact]) for name in "abcd"]
    for claim in map(rig.domain_claim, "abcd"):
        rig.prepare(claim)
        rig.unprepare(claim)

    for domain in domains[:3]:
        edit(rig, domain)
    wait_for("one name", lambda: len(cache_of(rig).items()[0].entry.domains) == 1, seconds=20)
    assert states(rig) == {"disk": "cached"}
    edit(rig, domains[3])

    wait_for("the file to go", lambda: not states(rig), seconds=20)


def start_second_agent(rig):
    """It gets the kubelet's calls from now on, while the first still leads."""
    rig.wait_until_ready()
    first, rig.pod_uid = rig.agent, str(uuid.uuid4())
    rig.run()
    wait_for("both agents", lambda: len(rig.kubelet.plugins()) == 2)
    return first


def test_two_agents_share_a_download_and_the_second_carries_it_on(rig, images):
    run(rig, images, wakePods=True)
    early = with_pod(rig, claim_for(rig, "lab", slow(images)), "early")
    time_out(rig, early, "(50%)")
    first = start_second_agent(rig)
    time_out(rig, late := with_pod(rig, rig.domain_claim(), "late"), "(50%)")
    assert len(images.requests) == 1

    assert first.stop() == 0
    wait_for("the second to resume", lambda: len(images.requests) == 2)
    images.resume()

    for pod in ("early", "late"):
        rig.agent.wait_for_log(f"woke pod {rig.namespace}/{pod}")
    assert files_of(rig, early) == files_of(rig, late) == {"disk": CONTENT}
    assert images.headers("Range") == [None, f"bytes={HALF}-"]


def test_an_agent_that_does_not_lead_wakes_the_pods_that_wait_in_it(rig, images):
    run(rig, images, wakePods=True)
    start_second_agent(rig)
    time_out(rig, with_pod(rig, claim_for(rig, "lab", slow(images))))

    images.resume()

    wait_for("the waking", lambda: "woke pod" in rig.agent.log, seconds=20)


def test_a_download_stops_when_another_agent_has_unprepared_its_claim(rig, images):
    run(rig, images)
    time_out(rig, claim := claim_for(rig, "lab", slow(images)), "(50%)")
    first = start_second_agent(rig)

    rig.unprepare(claim)

    rig.agent = first
    wait_for("the download to stop", lambda: not under_way(rig), seconds=20)
    assert (rig.traces(claim), len(images.requests)) == ([], 1)


@pytest.mark.parametrize("overlap", [False, True])
def test_the_last_releases_files_and_parts_outlast_the_upgrade(rig, images, tmp_path, overlap):
    today, rig.program = rig.program, released_program(tmp_path)
    rig.run(**config(images))
    rig.prepare(held := claim_for(rig, "held", images.add("/ci/held", b"held")))
    cache_unheld(rig, "idle", images.add("/ci/idle", b"idle"))
    time_out(rig, waiting := claim_for(rig, "lab", slow(images)), "(50%)")
    rig.program = today

    if overlap:
        released = start_second_agent(rig)
        time_out(rig, waiting, "(50%)")
        assert released.stop() == 0
    else:
        rig.stop()
        rig.run()
    wait_for("the download, with no Prepare", lambda: len(images.requests) == 4)
    images.resume()

    wait_for("a cleanup", lambda: metric(rig, "cleanups_total", result="complete"))
    assert files_of(rig, waiting) == {"disk": CONTENT}
    assert files_of(rig, held) == files_of(rig, rig.domain_claim("held")) == {"held": b"held"}
    assert files_of(rig, rig.domain_claim("idle")) == {"idle": b"idle"}
    assert images.headers("Range") == [None, None, None, f"bytes={HALF}-"]
