"""`extraKinds`, with the values that `dra-driver chart-values` prints for an installed kind."""

import pytest
import yaml

from tests.support.guide import FILES
from tests.support.installed_kind import SOURCE, install, run_python

from .test_chart import (
    RefusedError,
    agent_pod,
    config,
    container,
    helm_on_path,  # noqa: F401
    host_mounts,
    of_kind,
    render,
    rights,
)


def chart_values(environ, key="fpga"):
    return run_python(environ, "-m", "dra_driver", "chart-values", key)


@pytest.fixture(scope="module")
def declared(tmp_path_factory):
    return yaml.safe_load(chart_values(install(tmp_path_factory.mktemp("site"))).stdout)


def with_kinds(values, **kinds):
    kinds = {"hypervisor": {"enabled": False}} | kinds
    return render(values | {"agent": {"config": {"kinds": kinds}}}, kubernetes="1.36.0")


def test_a_declared_kind_gets_its_mounts_rights_and_classes(declared):
    objects = with_kinds(declared, fpga={"boards": [{"name": "a", "reset": False}]})

    pod = agent_pod(objects)
    assert config(pod)["kinds"]["fpga"] == {"boards": [{"name": "a", "reset": False}]}
    assert host_mounts(pod)["/dev"] == "/host/dev:ro"
    assert "/sys" not in host_mounts(pod)
    assert not container(pod)["securityContext"]["privileged"]
    assert rights(objects)["bitstreams"] == {"get"}
    assert {"fpga.example.com", "fpga.a.io.dra.hypervisor"} < of_kind("DeviceClass", objects).keys()


def test_a_setting_of_any_entry_adds_privileges_and_classes(declared):
    boards = [{"name": "a", "classicName": "a.io/big"}, {"name": "b", "reset": True}]

    objects = with_kinds(declared, fpga={"boards": boards})

    assert container(agent_pod(objects))["securityContext"]["privileged"]
    assert host_mounts(agent_pod(objects))["/sys"] == "/host/sys"
    beside_a_reader = with_kinds(declared, fpga={"boards": boards}, hypervisor={})
    assert host_mounts(agent_pod(beside_a_reader))["/sys"] == "/host/sys"
    spec = of_kind("DeviceClass", objects)["big.a.io.dra.hypervisor"]["spec"]
    assert spec["extendedResourceName"] == "a.io/big"
    assert spec["selectors"][0]["cel"]["expression"].endswith('.name == "a"')


def test_a_declared_kind_that_is_off_changes_nothing(declared):
    assert with_kinds(declared) == with_kinds({})


def test_a_kind_that_needs_nothing_is_declared_with_an_empty_row():
    pod = agent_pod(with_kinds({"extraKinds": {"plain": {}}}, plain=None))

    assert config(pod)["kinds"]["plain"] == {}


def test_a_kind_with_a_driver_name_of_its_own_gets_classes_for_that_name():
    row = {"driver": "a.io", "deviceClasses": {"b.a.io": {"kind": "b"}}}

    classes = of_kind("DeviceClass", with_kinds({"extraKinds": {"b": row}}, b={}))

    assert classes["b.a.io"]["spec"]["selectors"][0]["cel"]["expression"] == (
        'device.driver == "a.io" && device.attributes["a.io"].kind == "b"'
    )


@pytest.mark.parametrize(
    ("rows", "kinds", "named"),
    [
        ({}, {"fpga": {}}, "fpga"),
        ({"fpga": {}}, {"fgpa": {}}, "fgpa: unknown kind"),
        ({"fpga": {}}, {"vm": {"count": 0}}, "count"),
        ({"fpga": {"priviliged": True}}, {}, "priviliged"),
        ({"vm": {}}, {}, "a built-in kind can't be replaced"),
        (
            {"fpga": {"hostPaths": {"dev": {"path": "/opt", "type": "Directory"}}}},
            {"fpga": {}, "vm": {}},
            "stands for both /opt and /dev",
        ),
    ],
)
def test_mistakes_are_refused_by_name(rows, kinds, named):
    with pytest.raises(RefusedError, match=named):
        with_kinds({"extraKinds": rows}, **kinds)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"boards.reset"', '"boards.rest"', "boards.rest, which is not one of its settings"),
        ("reset: bool = False", "reset: bool = True", "boards.reset, which is set by default"),
    ],
)
def test_a_condition_that_the_chart_could_not_follow_is_refused(tmp_path, old, new, fault):
    done = chart_values(install(tmp_path, source=SOURCE.replace(old, new)))

    assert (done.returncode, done.stdout) == (1, "")
    assert fault in done.stderr


def test_the_guides_values_give_its_pod_the_class_that_it_names():
    template, _pod = yaml.safe_load_all(FILES["pod.yaml"])
    [request] = template["spec"]["spec"]["devices"]["requests"]

    objects = with_kinds(yaml.safe_load(FILES["rng-values.yaml"]), rng={"readers": 2})

    assert request["exactly"]["deviceClassName"] in of_kind("DeviceClass", objects)
