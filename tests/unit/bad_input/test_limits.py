"""Input that is too large, too deep or expands is refused, by a process that can't afford it.

The kernel holds each process to a budget of memory and of CPU time. Neither depends on the load.
"""

import itertools
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from dra_driver.kube.resources import CLAIMS, DOMAINS
from dra_driver.model.errors import ClaimError
from dra_driver.testing.api_server import Reply
from dra_driver.testing.node import wait_for
from tests.support.rig import parameters, uid

MEMORY = 256 * 2**20
CPU_SECONDS = 20
HUGE = 4 * 2**30  # as a sparse file


def laughs(first):
    levels = (f"a{n + 1}: &a{n + 1} {first.format(', '.join([f'*a{n}'] * 9))}\n" for n in range(12))
    return "a0: &a0 {x: y}\n" + "".join(levels)


YAML = {
    "huge": (None, "limit of 256 KiB"),
    "deep": ("[" * 100_000, "deeper than 32"),
    "aliases": (laughs("[{}]"), "once aliases are expanded"),
    "merges": (laughs("{{<<: [{}]}}"), "once aliases are expanded"),
    "long aliases": (f"kind: [&a {'x' * 150_000}{', *a' * 3_000}]", "once aliases are expanded"),
    "many values": (f"kind: [{'x,' * 125_000}]", "over 50000 values"),
    "many keys": ("".join(f"k{n}: x\n" for n in range(1_000)), "and 950 more"),
}


def budget(pid, memory_in_use):
    resource.prlimit(pid, resource.RLIMIT_DATA, (memory_in_use + MEMORY,) * 2)
    resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)


def write(path, text):
    path.write_text(text or "")
    if text is None:
        os.truncate(path, HUGE)
    return path


def refusal_of(config):
    command = [sys.executable, "-m", "dra_driver", "check-config", config]
    limits = ["prlimit", f"--data={MEMORY}", f"--cpu={CPU_SECONDS}"]
    done = subprocess.run([*limits, *command], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr[-2000:]
    assert len(done.stderr) < 50_000
    return done.stderr


@pytest.mark.parametrize("case", YAML)
def test_a_config_file(tmp_path, case):
    text, words = YAML[case]
    assert words in refusal_of(write(tmp_path / "config.yaml", text))


def test_a_config_file_with_a_fault_in_each_of_thousands_of_entries(tmp_path):
    text = f"kinds: {{hostDevices: [&a {{nmae: x}}{', *a' * 2_000}]}}"
    assert "did you mean name?" in refusal_of(write(tmp_path / "config.yaml", text))


def test_nvidias_files(tmp_path):
    (theirs := tmp_path / "nvidia").mkdir()
    cases = ["huge", "deep", "aliases", "long aliases"]
    for case in cases:
        write(theirs / case, YAML[case][0])
    config = json.dumps({"kinds": {"nvidiaGpu": {"configDirectory": str(theirs)}}})

    refusal = refusal_of(write(tmp_path / "config.yaml", config))

    for case in cases:
        assert re.search(f"/{case}: .*{YAML[case][1]}", refusal)


@pytest.fixture
def rig(rig, server):
    """Its agent is running, on a budget."""
    pid = rig.run(cleanupInterval="100ms").process.pid
    rig.wait_until_ready()
    in_use = re.search(r"VmData:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    budget(pid, int(in_use[1]) * 1024)
    return rig


def nested(api_object, depth):
    """As JSON, with "DEEP" replaced: Python can't write what it can't read."""
    return json.dumps(api_object).replace('"DEEP"', "[" * depth + "]" * depth).encode() + b"\n"


@pytest.mark.apart
def test_opaque_parameters(rig, server):
    """The API server takes any JSON object of up to 10 KiB, which is room for 5,000 levels."""
    deep = rig.claim({"vm": "kvm-0"}, parameters("HypervisorConfig", uid="DEEP"))
    path, staged = rig.api.path_of(CLAIMS, deep), {}
    server.intercept = lambda request: staged.get(request.path)
    for depth in (100, *range(940, 1000, 4), 5_000):  # Python's own limit is near 1,000
        staged[path] = Reply(200, [nested(deep, depth)])
        with pytest.raises(ClaimError, match=r"bad opaque parameters .* uid: .*integer .*\[\[\["):
            rig.prepare(deep, seconds=20)

    keys = {f"k{n}": 0 for n in range(1_000)}
    with pytest.raises(ClaimError, match="and 950 more"):
        rig.prepare(rig.claim({"vm": "kvm-0"}, parameters("HypervisorConfig", **keys)))


@pytest.mark.apart
def test_one_tenants_deep_claim_does_not_spoil_the_list_of_all_claims(rig, server):
    deep = rig.claim({"vm": "kvm-0"}, parameters("Theirs", value="DEEP"), driver="example.com")
    page = Reply(200, [nested({"metadata": {"resourceVersion": "1"}, "items": [deep]}, 5_000)])
    server.intercept = lambda request: page if request.path.endswith("/resourceclaims") else None

    (leftover := rig.state / "claims" / "nameless").mkdir(parents=True)

    wait_for("the cleanup", lambda: not leftover.exists())


@pytest.mark.apart
def test_records(rig):
    for text in (None, "[" * 1_000_000):
        claim = rig.claim({"vm": "kvm-0"})
        ids = rig.prepare(claim)
        record = write(rig.root / "draft", text).rename(rig.state / f"claims/{uid(claim)}.json")

        rig.agent.wait_for_log(f"record {record} is unreadable")

        assert rig.prepare(claim) == ids


def endless():
    return itertools.repeat(b"x" * 2**20, HUGE // 2**20)


@pytest.mark.apart
def test_watch_lines(rig, server):
    staged = [Reply(200, [b"[" * 500_000 + b"\n"]), Reply(200, endless())]
    server.intercept = lambda request: staged.pop() if staged and "watch" in request.query else None
    domain = rig.domain()
    directory = rig.run_claim(rig.domain_claim()).mounted("/run/domains/lab")

    rig.agent.wait_for_log("a watch event is over")
    rig.agent.wait_for_log("something other than a JSON object")

    rig.api.patch(DOMAINS, domain, {"spec": {"files": {"new": ""}}})
    wait_for("the edit", (directory / "files/new").exists)


@pytest.mark.apart
@pytest.mark.parametrize("status", [200, 500])
def test_an_answer_that_never_ends(rig, server, status):
    claim = rig.claim({"vm": "kvm-0"})
    ids, path = rig.prepare(claim), rig.api.path_of(CLAIMS, claim)
    server.intercept = lambda request: Reply(status, endless()) if request.path == path else None

    rig.agent.wait_for_log("the API server's answer is over")

    server.intercept = lambda request: None
    assert rig.prepare(claim) == ids


@pytest.mark.apart
def test_a_page_that_is_too_large_is_asked_for_again_in_smaller_ones(rig, server):
    def large_claims(request):
        too_many = request.path.endswith("/resourceclaims") and int(request.query["limit"]) > 50
        return Reply(200, endless()) if too_many else None

    server.intercept = large_claims

    (leftover := rig.state / "claims" / "nameless").mkdir(parents=True)

    wait_for("the cleanup", lambda: not leftover.exists())
