"""Helm takes the configs that the agent takes, and refuses the rest.

Each config is a pool of its own, because Helm lists every fault with its path, and so one run of
it judges thousands.
"""

import copy
import random
import re

import pytest

from dra_driver.agent.config import DriverConfig, kinds_of
from dra_driver.infra.schema import validate
from dra_driver.kinds.registry import KINDS, load_kind
from dra_driver.model.errors import InputError
from dra_driver.sdk.settings import EntrySettings
from hack.generate.values_schema import SET_BY_THE_CHART

from .test_chart import (
    RefusedError,
    agent_pod,
    config,
    helm_on_path,  # noqa: F401
    of_kind,
    render,
)

VALUES = [
    *(None, True, False, "true", "False", "YES", "off", "n", " true", "maybe", ""),
    *(-1, 0, 1, 2, 4, 5, 1.5, 2048, 2049, 100_000, 100_001, 2**32 - 2, 2**32 - 1),
    *("-1", "0", "1", " 2 ", "+4", "005", "1.0", "1.5", "2048", "2049", "100001", "4294967295"),
    *("both", "DRA", " Classic ", "Mixed", "tegra", "UUID", "packed", "all", "gpu", "rw", "RWX"),
    *("envvar, CDI-cri", "envvar,nothing", "named,single", "chmod,all", "13, xids", "0,0", ","),
    *("30s", "1h30m", "1d", ".5s", "10ms", "9ms", "0s", "9s", "9.5s", "9001ms", "-5s", "5 s"),
    *("/dev/x", "/dev/tty*", "/dev/a/../b", "/dev/a\n", "dev/x", "/dev/é"),
    *("a" * 40, "a" * 41, "a" * 53, "a" * 254, "a.b", "-a", "0403", "0X1E10", "403"),
    *("example.com/a", "Example.com/a", "kubernetes.io/a", "nvidia.com/gpu", "cdi.k8s.io/"),
    *([], [0], ["0"], [0, 0], [1], ["all"], ["CDI-CRI"], ["/dev/x"], ["Bad Name"], [None], [{}]),
    *({}, {"enabled": False}, {"enabled": "No", "unknown": 1}, {"unknown": 1}, {"a b": "c"}),
    {"vendor": "0403"},
    {"PATH": "/dev/x"},
    {"Resources": [{"NAME": "gpu", "replicas": "2"}]},
]
# Settings with something at each depth, for the kinds that have nested or required ones.
NODE = {"path": "/dev/a", "containerPath": "/a", "permissions": "r", "optional": True}
GROUP = {"count": 2, "paths": [{"path": "/opt/a", "type": "mount", "limit": 2}]}
SHARED = {"name": "gpu", "replicas": 2, "devices": "all"}
PCI = {"name": "a", "vendor": "8086", "device": "10d3", "allowWithoutReset": True}
EXAMPLES = [
    {"hostDevices": [{"name": "a", "paths": ["/dev/a"]}]},
    {"hostDevices": [{"name": "a", "paths": [NODE], "count": 2, "serve": "both"}]},
    {"hostDevices": [{"name": "a", "groups": [{"paths": [NODE]}], "exclusive": True}]},
    {"hostDevices": [{"name": "a", "groups": [GROUP], "pairing": "order", "serve": "both"}]},
    {
        "hostDevices": [
            {
                "name": "a",
                "usb": [{"vendor": "0403", "product": "6001", "serial": "a"}],
                "mounts": [{"path": "/a", "containerPath": "/a", "readOnly": True}],
                "env": {"A": "b"},
                "exclusive": False,
                "classicName": "example.com/a",
                "serve": "classic",
            }
        ]
    },
    {"vfio": {"serve": "dra", "devices": [{"name": "a", "addresses": ["3b:00.0"], "bind": True}]}},
    {"vfio": {"devices": [PCI | {"classicName": "example.com/a", "bind": False}]}},
    {"nvidiaGpu": {"sharing": {"mps": None, "timeSlicing": {"resources": [SHARED]}}}},
]


def aliases(model):
    return [field.alias for field in model.model_fields.values()]


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[key], (*path, key))


def starting_points():
    """Yield valid configs, each with the paths at which to try other values."""
    keys = [key for key in aliases(DriverConfig) if key not in SET_BY_THE_CHART]
    yield {}, [(key,) for key in (*keys, "unknown")]
    for kinds in [*({key: {}} for key in KINDS), *EXAMPLES]:
        [(key, settings)] = kinds.items()
        model = load_kind(key).settings_schema
        paths = list(paths_in(settings, ("kinds", key)))
        if not issubclass(model, EntrySettings):
            paths += [("kinds", key, alias) for alias in aliases(model)]
        elif settings:
            paths += [("kinds", key, 0, alias) for alias in aliases(model)]
        yield {"kinds": kinds}, list(dict.fromkeys(paths))


def changed(document, changes):
    document = copy.deepcopy(document)
    for path, value in changes:
        parent = document
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = copy.deepcopy(value)
    return document


def agent_reads(document):
    """Return what the agent makes of a config, or None if it refuses it."""
    try:
        agent = validate(DriverConfig, document).model_dump(exclude={"kinds"})
        return agent, {key: kind.settings for key, kind in kinds_of(document, {}).items()}
    except InputError:
        return None


def as_pools(documents):
    return [
        {"name": f"p{index}", "nodeSelector": {"pool": str(index)}, "config": document}
        for index, document in enumerate(documents)
    ]


def refused_by_the_schema(documents):
    # The unknown key stops Helm before it renders thousands of pools.
    with pytest.raises(RefusedError, match="stopHere") as refusal:
        render({"pools": as_pools(documents), "stopHere": True})
    return {int(index) for index in re.findall(r"'/pools/(\d+)[/']", str(refusal.value))}


def chart_can_mount(document):
    """The agent takes any path, but the chart shows it only /dev without searchHostRoot."""
    entries = [one for key, one in agent_reads(document)[1].items() if "hostDevices" in key]
    entries = [entry for entry in entries if not entry.search_host_root]
    groups = [group for entry in entries for group in (entry, *entry.groups)]
    nodes = [node for group in groups for node in group.paths if node.type == "device"]
    return all(node.path.startswith("/dev/") for node in nodes)


def disagreements(documents):
    refused = refused_by_the_schema(documents)
    assert 0 < len(refused) < len(documents)
    return [
        ("Helm refuses" if index in refused else "Helm takes", document)
        for index, document in enumerate(documents)
        if (index not in refused) != bool(agent_reads(document) and chart_can_mount(document))
    ]


def random_configs(count):
    """Each has several settings changed, mostly to values that are valid by themselves."""
    choices = random.Random(0)
    for document, paths in starting_points():
        leaves = [p for p in paths if not any(o[: len(p)] == p and o != p for o in paths)]
        valid = {
            path: [value for value in VALUES if agent_reads(changed(document, [(path, value)]))]
            for path in leaves
        }
        for _ in range(count):
            picked = choices.sample(leaves, min(3, len(leaves)))
            sources = [choices.choice([valid[path] or VALUES] * 9 + [VALUES]) for path in picked]
            yield changed(document, zip(picked, map(choices.choice, sources), strict=True))


def test_helm_and_the_agent_agree_on_every_value_of_every_setting():
    documents = [
        changed(document, [(path, value)])
        for document, paths in starting_points()
        for path in paths
        for value in VALUES
    ]

    assert disagreements(documents) == [], (
        "say the validator's rule in the kind's schema_rules.yaml"
    )


def test_helm_and_the_agent_agree_on_combinations_of_settings():
    assert disagreements(list(random_configs(100))) == []


def test_the_agent_reads_the_rendered_config_as_it_would_the_given_one():
    documents = [one for one in random_configs(8) if agent_reads(one) and chart_can_mount(one)]

    objects = render({"pools": as_pools(documents)})

    assert len(documents) > 50
    for index, document in enumerate(documents):
        rendered = config(agent_pod(objects, f"p{index}"))
        for one in (document, rendered):  # the chart has defaults for these
            one.setdefault("wakePods", True)
            ((one.get("kinds") or {}).get("computeDomain") or {}).pop("daemonNamespaces", None)
        assert agent_reads(rendered) == agent_reads(document), document


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ({"kinds": None}, {}),
        (
            {"kinds": {"vm": None, "computeDomain": None}},
            {"kinds": {"vm": {}, "computeDomain": {}}},
        ),
        ({"kinds": {"nvidiaGpu": None}}, {"kinds": {"nvidiaGpu": {}}}),
        ({"kinds": {"nvidiaGpu": {"enabled": "False"}}}, {}),
        ({"kinds": {"domain": {"enabled": 0}}}, {"kinds": {"domain": {"enabled": False}}}),
        ({"kinds": {"vm": {"kubevirt": "no"}}}, {"kinds": {"vm": {}}}),
        ({"kinds": {"vm": {"kubevirt": "Yes"}}}, {"kinds": {"vm": {"kubevirt": True}}}),
        ({"kinds": {"hostDevices": {"enabled": False}}}, {}),
        ({"kinds": {"hostDevices": [{"name": "a", "enabled": "off"}]}}, {}),
        ({"wakePods": "false"}, {"wakePods": False}),
        ({"wakePods": "on"}, {"wakePods": True}),
    ],
)
def test_the_chart_reads_each_spelling_as_the_agent_does(written, plain):
    def without_config(document):
        objects = render({"agent": {"config": document}}, kubernetes="1.36.0")
        del agent_pod(objects)["metadata"]["annotations"]
        return objects

    assert without_config(written) == without_config(plain)


def test_an_entry_may_be_named_like_a_boolean():
    kinds = {"hostDevices": [{"name": "off", "paths": ["/dev/off"]}]}

    objects = render({"agent": {"config": {"kinds": kinds}}})

    assert "off.dra.hypervisor" in of_kind("DeviceClass", objects)


def test_a_pools_null_keeps_the_settings_that_it_inherits():
    agent = {"config": {"kinds": {"vm": {"count": 3}}}}

    objects = render(
        {"agent": agent, "pools": as_pools([{"kinds": {"vm": None}}, {"kinds": None}])}
    )

    for pool in ("p0", "p1"):
        assert config(agent_pod(objects, pool))["kinds"] == {"vm": {"count": 3}}


def test_the_settings_of_a_kind_that_is_off_are_checked_once_a_pool_turns_it_on():
    agent = {"config": {"kinds": {"nitroEnclave": {"enabled": False, "count": 5}}}}
    pools = as_pools([{"kinds": {"nitroEnclave": {"enabled": True}}}])

    render({"agent": agent})
    with pytest.raises(RefusedError, match="nitroEnclave/count"):
        render({"agent": agent, "pools": pools})


@pytest.mark.parametrize("key", SET_BY_THE_CHART)
def test_a_key_that_the_chart_decides_is_refused_in_the_config(key):
    with pytest.raises(RefusedError, match=key):
        render({"agent": {"config": {key: "/a"}}})
