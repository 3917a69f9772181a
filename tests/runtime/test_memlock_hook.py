"""The real hook, on a real process. Its cgroups are files in a mount namespace of the test's own.

The amounts are small, because a hard limit can't be raised without CAP_SYS_RESOURCE.
"""

import json
import os
import resource
import shutil
import subprocess

import pytest

from tests.support.fixtures import REPOSITORY
from tests.support.needs import lacks

USUAL, MEMORY, HUGE = 4096, 1 << 16, 1 << 20
POD, CONTAINER = r"kubepods/pod\x2d1", r"kubepods/pod\x2d1/vm"
V1_NO_LIMIT = 9223372036854771712


@pytest.fixture(scope="module")
def hook(tmp_path_factory):
    if os.geteuid() != 0 or not all(map(shutil.which, ("cc", "unshare"))):
        lacks("needs root, cc and unshare")
    hook, source = tmp_path_factory.mktemp("hook") / "hook", REPOSITORY / "hook/memlock-hook.c"
    subprocess.run(["cc", "-O1", "-Wall", "-Wextra", "-Werror", "-o", hook, source], check=True)
    return hook


@pytest.fixture(params=["v1", "v2"])
def run(request, hook, tmp_path):
    """Takes each cgroup's limits. Returns the process's limit afterwards, or the hook's error."""
    is_v1, tree, membership = request.param == "v1", tmp_path / "cgroup", tmp_path / "membership"
    on_v1 = f"5:hugetlb:/{CONTAINER}\n4:memory:/{CONTAINER}\n0::/\n"
    membership.write_text(on_v1 if is_v1 else f"0::/{CONTAINER}\n")

    def run(cgroups, *arguments):
        for cgroup, limits in cgroups.items():
            for name, limit in limits.items():
                path = tree / cgroup / f"{name}.max"
                if is_v1:
                    path = tree / name.partition(".")[0] / cgroup / f"{name}.limit_in_bytes"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"{V1_NO_LIMIT if is_v1 and limit == 'max' else limit}\n")
        script = (
            'mount --bind "$1" /sys/fs/cgroup; mount --bind "$2" /proc/$3/cgroup; shift 3; "$@"'
        )
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as container:
            pid, hard = container.pid, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
            resource.prlimit(pid, resource.RLIMIT_MEMLOCK, (USUAL, hard))
            command = ["unshare", "-m", "sh", "-ec", script, "sh", tree, membership, str(pid), hook]
            state = json.dumps({"pid": pid})
            done = subprocess.run(
                [*command, *arguments], input=state, text=True, capture_output=True, check=False
            )
            return done.stderr or resource.prlimit(pid, resource.RLIMIT_MEMLOCK)[0]

    return run


def hugepages(small, large):
    """The kernel has a second limit for each size, on reservations, which runc sets alike."""
    return {"hugetlb.2MB": small, "hugetlb.2MB.rsvd": small, "hugetlb.1GB": large}


@pytest.mark.parametrize(
    ("container", "pod", "expected"),
    [
        (hugepages(HUGE, HUGE), hugepages(2 * HUGE, HUGE), MEMORY + 2 * HUGE),
        (hugepages(0, 0), hugepages(HUGE, 0), MEMORY),
        (hugepages("max", "max"), hugepages(0, HUGE), MEMORY + HUGE),
        ({}, hugepages(0, HUGE), MEMORY + HUGE),
        ({}, hugepages(0, 0), MEMORY),
    ],
    ids=["its own", "another container's", "the pod's", "only the pod's", "none"],
)
def test_a_container_may_pin_its_memory_and_its_hugepages(run, container, pod, expected):
    cgroups = {"kubepods": hugepages(3 * HUGE, 3 * HUGE), POD: pod}

    assert run(cgroups | {CONTAINER: container | {"memory": MEMORY}}) == expected


def test_a_node_may_lack_the_hugetlb_controller(run):
    assert run({CONTAINER: {"memory": MEMORY}}) == MEMORY


@pytest.mark.parametrize("arguments", [(), ("iommufd",)])
def test_a_container_without_limits_is_left_as_it_is(run, arguments):
    assert run({POD: hugepages(0, 0), CONTAINER: {"memory": "max"}}, *arguments) == USUAL


def test_with_iommufd_other_pods_of_the_same_uid_cannot_use_up_the_limit(run):
    may_lift = subprocess.run(["sh", "-c", "ulimit -l unlimited"], check=False).returncode == 0
    refusal = "dra.hypervisor can't raise the locked-memory limit: prlimit: Operation not permitted"

    result = run({CONTAINER: {"memory": MEMORY}}, "iommufd")

    assert result == (resource.RLIM_INFINITY if may_lift else f"{refusal}\n")
