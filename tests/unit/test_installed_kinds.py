"""Kinds that other packages register under the entry-point group dra_driver.kinds."""

import json
import signal

import pytest

from tests.support.commands import command, report
from tests.support.installed_kind import SOURCE, install, run_python
from tests.unit.explain.world import NAMESPACE, World, in_state

OFF = {"enabled": False}


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


def check_config(site, kinds):
    file = site / "config.yaml"
    file.write_text(json.dumps({"kinds": kinds}))
    return run_python({"PYTHONPATH": str(site)}, "-m", "dra_driver", "check-config", file)


@pytest.mark.apart
def test_an_installed_kind_is_served_examined_and_cleared(rig, site):
    environ = install(site)
    kinds = {"fpga": {"regions": 2}, "hypervisor": OFF, "domain": OFF}

    rig.run(environ=environ, kinds=kinds)

    rig.wait_for_devices(["fpga-0", "fpga-1"])
    socket = rig.classic("a.io/fpga").path
    checked = json.dumps(report(rig, "doctor", environ=environ, apart=True))
    assert "no DeviceClass fpga.example.com" in checked
    assert "2 regions are programmed" in checked
    assert rig.run_claim(rig.claim({"board": "fpga-1"})).env == {"FPGA": "fpga-1"}

    rig.agent.stop(signal.SIGKILL)
    assert socket.exists()
    rig.host.write("/opt/fpga/default.bit", "")
    flags = (
        f"--host-root={rig.host.root}",
        f"--node-name={rig.name}",
        f"--kubelet-dir={rig.kubelet.root}",
        f"--cdi-dir={rig.cdi_dir}",
    )
    command(rig, "clear-node", *flags, "--force", flags=False, environ=environ, apart=True)
    assert not socket.exists()
    assert not rig.host.exists("/opt/fpga/default.bit")


def test_explain_ties_an_installed_kinds_names_to_its_key(site):
    program = """
from dra_driver.tools.diagnosis.explain.matching import is_in_class
from dra_driver.tools.diagnosis.known_kinds import known_kinds

boards = [{"name": "big", "classicName": "a.io/big"}, {"name": "plain", "classicName": None}]
for kind in known_kinds({"fpga": {"boards": boards}}):
    if kind.key == "fpga":
        in_class = is_in_class(kind, "fpga.example.com", None)
        print(*kind.attributes.values(), *kind.classic_names, in_class)
"""

    printed = run_python(install(site), "-c", program).stdout.splitlines()

    assert printed == ["fpga a.io/fpga True", "fpga big a.io/big a.io/fpga False"]


def test_explain_gives_an_installed_kinds_advice(site, server, tmp_path, monkeypatch):
    world = World(server, tmp_path, monkeypatch)
    waiting = {"reason": "CreateContainerError", "message": "hook: no bitstream"}
    world.pod("it", nodeName="a", status=in_state("Pending", state={"waiting": waiting}))
    environ = install(site) | {"KUBECONFIG": str(tmp_path / "kubeconfig"), "HOME": str(tmp_path)}
    program = "from dra_driver.cli.kubectl import plugin; plugin()"

    done = run_python(environ, "-c", program, "explain", "it", "-n", NAMESPACE, "-o", "json")

    answer = json.loads(done.stdout)
    assert (answer["cause"], answer["fix"]) == ("no-bitstream", "load one")


@pytest.mark.parametrize(
    ("kinds", "fault"),
    [
        ({"fpga": {"regions": 0}}, 'kinds.fpga.regions: "0" should be greater'),
        ({"fgpa": {}}, "kinds.fgpa: unknown kind: did you mean fpga?"),
    ],
)
def test_check_config_knows_an_installed_kind(site, kinds, fault):
    install(site)

    done = check_config(site, kinds)

    assert done.returncode == 2
    assert fault in done.stderr


def test_a_package_cannot_replace_a_built_in_kind(site):
    install(site, entries="hypervisor = acme:FpgaKind\nfpga = acme:FpgaKind")

    done = check_config(site, {"hypervisor": {"classicCount": 5}, "fpga": {}})

    assert done.stdout.endswith("Kinds that are on: hypervisor, domain, fpga\n")
    assert "of the package acme: hypervisor is a built-in kind" in done.stderr


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent", "ModuleNotFoundError: No module named 'absent'"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("FpgaKind = 1", "it should be a subclass of Kind"),
        (SOURCE + "del FpgaKind.settings_schema", "its settings_schema should be a subclass"),
        (SOURCE + "FpgaKind.diagnostics = FpgaDiagnostics", "should be an instance of Diagnostics"),
    ],
    ids=["import", "exit", "class", "settings", "diagnostics"],
)
def test_a_broken_package_harms_only_a_config_that_turns_it_on(site, source, cause):
    install(site, "broken", source, "bad = broken:FpgaKind")
    install(site)

    done = check_config(site, {"bad": {}})

    assert done.returncode == 2
    assert "kinds.bad: can't load broken:FpgaKind of the package broken: " in done.stderr
    assert cause in done.stderr
    assert check_config(site, {"bad": OFF, "fpga": {}}).returncode == 0


def test_commands_that_load_every_kind_leave_out_broken_packages(site):
    install(site, "broken", "import absent", "bad = broken:FpgaKind")
    install(site, "dotted", entries="a.b = dotted:FpgaKind")
    program = "from dra_driver.kinds.registry import *; print(*load_all_kinds().keys() - KINDS)"

    done = run_python(install(site), "-c", program)

    assert done.stdout == "fpga\n"
    for package in ("broken", "dotted"):
        assert f"the package {package}" in done.stderr


def test_two_packages_cannot_share_a_key(site):
    install(site, "one")
    install(site, "two")

    done = check_config(site, {"fpga": {}})

    assert "one:FpgaKind of the package one and two:FpgaKind of the package two" in done.stderr
    assert done.returncode == 2


def test_the_agent_imports_no_kind_that_is_off_and_reads_no_entry_points(rig, site):
    modules = site / "modules"
    environ = install(site)
    launcher = f"""
import atexit, pathlib, sys
from dra_driver.cli import main

atexit.register(lambda: pathlib.Path({str(modules)!r}).write_text(" ".join(sys.modules)))
main()
"""
    rig.program = [rig.program[0], "-c", launcher]
    rig.run(environ=environ, kinds={"domain": OFF, "dpu": OFF})
    rig.wait_until_ready()
    rig.agent.stop()

    imported = modules.read_text().split()
    folders = {name.split(".")[2] for name in imported if name.startswith("dra_driver.kinds.")}
    assert folders == {"registry", "hypervisor"}
    assert "acme" not in imported
