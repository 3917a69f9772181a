"""Nitro Enclaves, on a simulated instance whose core n has the CPUs n and n + 8."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_driver.kinds.nitro import POOL, as_ranges, parse_cpus, read_pool
from dra_driver.model.errors import DriverError
from dra_driver.testing.host import set_nitro_pool
from dra_driver.testing.node import wait_for
from tests.support.kinds import edits_for, kinds_that_are_on
from tests.support.rig import ALONE

ENCLAVES = "aws.ec2.nitro/nitro_enclaves"
CPUS = "aws.ec2.nitro/nitro_enclaves_cpus"
SYSFS = "/sys/devices/system/cpu"


def cores(*numbers):
    return {cpu for number in numbers for cpu in (number, number + 8)}


def ids(*numbers):
    return [f"nitro_enclaves_cpus_{number}" for number in numbers]


def test_the_classic_resources_are_those_of_awss_plugin_and_its_variables_set_them(rig):
    set_nitro_pool(rig.host, cores(2, 3))
    variables = {"MAX_ENCLAVES_PER_NODE": "2", "ENCLAVE_CPU_ADVERTISEMENT": "T"}
    rig.run(kinds=ALONE | {"nitroEnclave": {"count": 3}}, environ=variables)
    enclaves, cpus = rig.classic(ENCLAVES), rig.classic(CPUS)

    [enclave] = enclaves.allocate(["nitro_enclaves_1"])
    first, second = cpus.allocate(cpus.prefer(cpus.healthy, 2), ids(3))

    assert enclaves.healthy == ["nitro_enclaves_0", "nitro_enclaves_1"]
    assert [(one.host_path, one.permissions) for one in enclave.devices] == [
        ("/dev/nitro_enclaves", "rw")
    ]
    assert (enclaves.path.name, cpus.path.name) == (
        "nitro_enclaves.sock",
        "nitro_enclaves_cpus.sock",
    )
    assert cpus.healthy == ids(0, 1, 2, 3)
    assert first.envs == {"NITRO_ENCLAVES_CPUS": "2", "NITRO_ENCLAVES_CPU_IDS": "2,10"}
    assert second.envs == {"NITRO_ENCLAVES_CPUS": "1", "NITRO_ENCLAVES_CPU_IDS": "11"}

    rig.host.write(POOL, "2-3,11-10\n")
    wait_for("the report", lambda: '"11-10" is not a CPU' in rig.http("/readyz")[1])
    wait_for("ill health", lambda: not cpus.healthy)
    set_nitro_pool(rig.host, cores(1, 2, 3))
    wait_for("the new pool", lambda: cpus.healthy == ids(*range(6)))


def test_a_claim_gets_whole_cores_and_two_claims_tell_of_all_of_them(rig):
    set_nitro_pool(rig.host, cores(2, 3, 5))
    rig.run(
        kinds=ALONE | {"nitroEnclave": {"serve": "dra", "count": 1}, "nitroCpu": {"serve": "dra"}}
    )
    names = ["nitro-core-2", "nitro-core-3", "nitro-core-5"]

    attributes = rig.wait_for_devices([*names, "nitro-enclave-0"])["nitro-core-5"]["attributes"]
    one = rig.prepare(rig.claim({"enclave": "nitro-enclave-0", "cores": names[:2]}))
    other = rig.prepare(rig.claim({"cores": names[2]}))

    assert (attributes["numaNode"], attributes["threads"]) == ({"int": 1}, {"int": 2})
    container = rig.container(one)
    assert list(container.nodes) == ["/dev/nitro_enclaves"]
    assert container.env["NITRO_ENCLAVES_CPUS"] == "4"
    assert container.env["NITRO_ENCLAVES_CPU_IDS"] == "2,3,10,11"
    for both in (one + other, other + one):
        env = rig.container(both).env
        assert [env[f"NITRO_CORE_{number}"] for number in (2, 3, 5)] == ["2,10", "3,11", "5,13"]


@pytest.mark.parametrize("value", ["0", "5", "many"])
def test_a_bad_enclave_count_in_the_variable_only_warns(harness, caplog, value):
    set_nitro_pool(harness.host, ())
    harness.environ["MAX_ENCLAVES_PER_NODE"] = value

    assert len(harness.start("nitroEnclave")) == 4
    assert "ignoring MAX_ENCLAVES_PER_NODE" in caplog.text


@pytest.mark.parametrize(("value", "on"), [("false", False), ("0", False), ("maybe", True)])
def test_awss_switch_beats_the_file_unless_it_is_no_boolean(harness, value, on):
    harness.environ["ENCLAVE_CPU_ADVERTISEMENT"] = value

    assert ("nitroCpu" in kinds_that_are_on(harness.environ, nitroCpu={})) == on


def test_an_instance_without_the_device_offers_no_enclave_and_says_why(harness):
    assert harness.start("nitroEnclave") == {}
    assert "turn enclaves on" in harness.offer.note


@given(st.frozensets(st.integers(0, 40)))
def test_a_cpu_list_reads_back_as_it_was_written(cpus):
    assert parse_cpus(as_ranges(cpus), "it") == cpus


@pytest.mark.parametrize(
    ("text", "cpus"), [("1-3,2-4, 4", {1, 2, 3, 4}), ("2-13:2/8", {2, 3, 10, 11}), ("\n", set())]
)
def test_overlaps_and_strides_are_counted_as_the_kernel_counts_them(text, cpus):
    assert parse_cpus(text, "it") == cpus


@pytest.mark.parametrize(
    "text", ["3-1", "1-2-3", "1,x", "-1", "1-", "1-99999", "0-7:3/2", "\u0663"]
)
def test_a_malformed_cpu_list_is_reported_with_its_source(text):
    with pytest.raises(DriverError, match=r"^/some/file holds .* is not a CPU"):
        parse_cpus(text, "/some/file")


def test_the_offline_list_counts_only_where_the_pool_file_is_absent(harness):
    set_nitro_pool(harness.host, cores(2))
    harness.host.write(f"{SYSFS}/offline", "2-3,5,8,10-11,16-31\n")
    assert list(read_pool(harness.host).cores) == [(2, 10)]
    harness.host.write(POOL, "\n")
    assert read_pool(harness.host).cores == {}

    harness.host.remove(POOL)
    pool = read_pool(harness.host)

    assert list(pool.cores) == [(2, 10), (3, 11)]
    assert "left out 5,8: enclaves take whole cores, and never CPU 0's" in pool.note


@pytest.mark.parametrize(
    ("first_core", "pool", "expected"),
    [
        ("0-1", "2-5", [(2, 3), (4, 5)]),
        ("0", "1-2", [(1,), (2,)]),
        ("0,4", "1-2,5-6", [(1, 5), (2, 6)]),
        ("0,4", "1-3,5", [(1, 5), (2, 3)]),  # numbered otherwise than CPU 0: kept together
    ],
)
def test_offline_cpus_are_paired_as_cpu_0_is(harness, first_core, pool, expected):
    harness.host.write(f"{SYSFS}/cpu0/topology/thread_siblings_list", first_core)
    harness.host.write(POOL, pool)

    assert list(read_pool(harness.host).cores) == expected


@pytest.mark.parametrize(
    ("taken", "required", "size", "cpus"),
    [
        ([], [], 2, "3,11"),  # the NUMA node that it fills
        ([], [], 4, "4,5,12,13"),  # the one that has room
        ([0], [], 2, "4,12"),  # no core that another pod has begun
        ([], [2], 4, "4,5,12,13"),
        ([0, 1, 2], [], 3, "6,12,14"),  # the odd thread from the same NUMA node
    ],
)
def test_the_preferred_ids_are_whole_cores_of_one_numa_node(harness, taken, required, size, cpus):
    set_nitro_pool(harness.host, cores(3, 4, 5, 6))
    harness.start("nitroCpu")
    [resource] = harness.offer.classic
    available = [one for one in resource.ids if one not in ids(*taken)]

    chosen = harness.kind.prefer(resource, available, ids(*required), size)

    assert edits_for(harness, *chosen).env["NITRO_ENCLAVES_CPU_IDS"] == cpus


def test_a_held_id_keeps_its_cpu_when_the_pool_changes(harness):
    set_nitro_pool(harness.host, cores(3))
    harness.start("nitroCpu")
    harness.held_ids = set(ids(0, 1))

    set_nitro_pool(harness.host, cores(2, 3))
    harness.start("nitroCpu")
    assert edits_for(harness, *ids(0, 1)).env["NITRO_ENCLAVES_CPU_IDS"] == "3,11"
    assert edits_for(harness, *ids(2, 3)).env["NITRO_ENCLAVES_CPU_IDS"] == "2,10"

    set_nitro_pool(harness.host, cores(2))
    assert harness.scan()["nitro-core-3"].problem == "CPUs 3,11 have left the enclave pool"
    harness.held_ids = set()
    assert list(harness.scan()) == ["nitro-core-2"]
    assert list(harness.offer.classic[0].ids) == ids(0, 1)
