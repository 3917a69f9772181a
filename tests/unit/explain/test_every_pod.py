"""Nothing is called fine until every one of its pods has been examined."""

import pytest

from dra_driver.kube.resources import PODS
from tests.unit.explain.test_command import APP, workload
from tests.unit.explain.test_domains import UNREADY, domain, joining
from tests.unit.explain.test_on_node import CRASHING, FAILED_PREPARE
from tests.unit.explain.world import READY, assert_names, kvm

DOWNLOADING = 'timed out waiting for the download of domain "lab": "disk" has 1 B of 4 B (25%)'
DOWNLOAD_FAILED = 'artifact "disk" of domain "lab": the server said 404: correct its url'
ILL = {"resources": [{"resourceID": "kvm-0", "health": "Unhealthy"}]}
READY_WITH_A_BAD_DEVICE = READY | {
    "containerStatuses": [{"name": "main", "allocatedResourcesStatus": [ILL]}]
}
OF_WEB = {"labels": APP}


@pytest.fixture(autouse=True)
def node(world):
    world.node("a", kvm())


@pytest.mark.parametrize("stuck", [0, 20, 79])
@pytest.mark.parametrize("size", [None, 80])
def test_the_one_failed_download_is_found_among_many_that_go_on(world, size, stuck):
    workload(world, "statefulsets", replicas=80)
    domain(world, size)
    for number in range(80):
        pod = joining(world, f"pod-{number:02}", metadata=OF_WEB)
        world.event(pod, FAILED_PREPARE, DOWNLOAD_FAILED if number == stuck else DOWNLOADING)

    for target in ("domain/lab", "statefulset/web"):
        assert_names(world.explain(target), "artifact-failed", f"pod-{stuck:02}")


def test_a_domain_whose_pod_still_downloads_is_waiting(world):
    domain(world, None, joining(world, status=READY))
    world.event(joining(world, "late"), FAILED_PREPARE, DOWNLOADING)

    assert_names(world.explain("domain/lab"), "waiting", 'pod "late" waits')


def test_a_ready_pod_with_an_unhealthy_device_is_found(world):
    workload(world, "deployments", replicas=3)
    statuses = {"a": READY, "b": READY_WITH_A_BAD_DEVICE, "c": READY}
    domain(world, 3, *(joining(world, *each, metadata=OF_WEB) for each in statuses.items()))

    assert_names(world.explain("domain/lab"), "unhealthy", 'pod "b"')
    assert_names(world.explain("deployment/web"), "unhealthy", "ci/b")
    assert "Pod ci/b is stuck" in world.run().stdout


def test_a_member_that_crashes_is_named_while_another_is_still_starting(world):
    member = joining(world, status=UNREADY)
    domain(world, 2, member)
    world.event(joining(world, "late"), FAILED_PREPARE, DOWNLOADING)
    world.let_minutes_pass(3)
    assert_names(world.explain("domain/lab"), "waiting", "still starting: late")

    world.api.patch(PODS, member, {"status": CRASHING})

    assert_names(world.explain("domain/lab"), "container", 'pod "it" is stuck')


def test_a_workload_is_not_fine_because_the_pods_that_it_has_are(world):
    workload(world, "deployments", replicas=2)
    failed = {"type": "Failed", "status": "True", "message": "Job was active too long"}
    workload(world, "jobs", status={"conditions": [failed]})
    world.pod(nodeName="a", status={"phase": "Succeeded"}, metadata=OF_WEB)
    assert_names(world.explain("job/web"), "container", "active too long")

    world.pod("only", nodeName="a", status=READY, metadata=OF_WEB)
    assert_names(world.explain("deployment/web"), "waiting", "1 of 2 pods")


def test_past_a_few_dozen_pods_more_of_them_cost_no_more_requests(world):
    workload(world, "deployments", replicas=70)

    def requests_after_adding(numbers):
        for name in map("n{}".format, numbers):
            world.node(name, kvm())
            pod = world.pod(name, claim=name, nodeName=name, status=READY, metadata=OF_WEB)
            world.allocate(world.claim(name), pod, name, "kvm-0")
        world.server.requests.clear()
        assert_names(world.explain("deployment/web"), "healthy")
        return sum("continue" not in request.query for request in world.server.requests)

    assert requests_after_adding(range(70)) == requests_after_adding(range(70, 100))
