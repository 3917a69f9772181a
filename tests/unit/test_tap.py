"""What the agent decides about a tap. tests/network has what the helper then makes of it."""

import json
import socket
from contextlib import contextmanager
from unittest.mock import ANY

import pytest
import yaml

from dra_driver.infra import hook_program
from dra_driver.infra.state import DriverState
from dra_driver.kinds.tap.helper_files import HelperFiles, HelperStatus
from dra_driver.model.errors import ClaimError, InputError
from dra_driver.testing.node import wait_for
from tests.support.commands import report
from tests.support.members import give_address, member, start_controller
from tests.support.rig import parameters
from tests.unit.test_clear_node import clear
from tests.unit.test_controller import read


@contextmanager
def listening_helper(kubelet_dir, **faults):
    """The agent knows the helper only by these files."""
    helper_files = HelperFiles(DriverState(kubelet_dir))
    helper_files.directory.mkdir(parents=True, exist_ok=True)
    helper_files.hook(None).touch(0o755)
    helper_files.status_file.write_text(HelperStatus.of(**faults).model_dump_json())
    with socket.socket(socket.AF_UNIX) as listener:
        helper_files.socket.unlink(missing_ok=True)
        listener.bind(str(helper_files.socket))
        listener.listen(4096)
        yield helper_files


@pytest.fixture
def tap(harness):
    """Prepares a claim with this TapConfig, and gives its container."""
    harness.host.add_node("/dev/net/tun")
    with listening_helper(harness.kubelet_dir):
        harness.start("tap", {"slots": 4})
        yield lambda **config: harness.prepare(
            harness.claim("tap-0", parameters={"kind": "TapConfig", **config})
        )


@pytest.fixture
def tap_node(rig):
    rig.host.add_node("/dev/net/tun")
    with listening_helper(rig.kubelet.root):
        rig.run(kinds={"tap": {}})
        yield rig


def for_request(request, **config):
    opaque = {"driver": "dra.hypervisor", "parameters": parameters("TapConfig", **config)}
    return {"source": "FromClaim", "requests": [request], "opaque": opaque}


def test_every_pod_gets_the_same_addresses_so_that_a_snapshot_restores_in_any(tap):
    first, second = tap(), tap()

    assert first.env == second.env
    assert {name: value for name, value in first.env.items() if "TAP0" not in name} == {
        "DRA_TAP_NAME": "tap0",
        "DRA_TAP_MTU": "1280",
        "DRA_GUEST_MAC": "06:00:cb:00:71:02",
        "DRA_GUEST_ADDRESS": "203.0.113.2/24",
        "DRA_GUEST_GATEWAY": "203.0.113.1",
        "DRA_GUEST_IP_ARG": "203.0.113.2::203.0.113.1:255.255.255.0::eth0:off:203.0.113.1",
    }
    assert list(first.nodes) == ["/dev/net/tun"]


def test_the_files_say_what_the_variables_do(tap):
    container = tap(name="lan", subnet="10.9.0.0/30")

    directory = container.mounted("/run/taps/lan")
    facts = json.loads(read(directory, "network.json"))
    cloud_init = yaml.safe_load(read(directory, "network-config"))["ethernets"]["lan"]
    assert [facts["address"]] == cloud_init["addresses"] == ["10.9.0.2/30"]
    assert facts["mac"] == cloud_init["match"]["macaddress"] == container.env["DRA_GUEST_MAC"]
    assert cloud_init["routes"] == [{"to": "0.0.0.0/0", "via": "10.9.0.1"}]


def test_numbers_may_be_quoted_and_a_protocol_in_lower_case(tap):
    assert tap(ports=[{"port": "53", "protocol": "udp"}], egress={"deny": ["10.0.0.1"]})


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"name": "tap0; reboot"}, "up to 15 of a-z"),
        ({"name": "../../etc"}, "up to 15 of a-z"),
        ({"name": "lo"}, "a reserved interface name"),
        ({"subnet": "10.0.0.0/31"}, "10.0.0.0/31"),
        ({"subnet": "169.254.0.0/24"}, "169.254.0.0/24"),
        ({"subnet": "fd00::/64"}, "fd00::/64"),
        ({"ports": [{"port": 80}, {"port": 80}]}, "lists 80/TCP twice"),
        ({"ports": [{"port": 4797, "protocol": "UDP"}]}, "kept for the tunnels"),
        ({"egress": {"deny": ["10.0.0.0/8 accept"]}}, "egress.deny"),
        ({"egress": {"allow": [{"cidr": "10.0.0.0/8 } accept #"}]}}, r"allow\[0\].cidr"),
        ({"egress": {"allow": [{"cidr": "10.0.0.5/8"}]}}, "write 10.0.0.0/8"),
        ({"egress": {"allow": [{"cidr": "10.0.0.5", "ports": []}]}}, "leave the key out"),
        ({"egress": {"allow": ["10.0.0.0/8"]}}, "should be a mapping .* such as {cidr: "),
        ({"egress": {"allow": [{"name": "db.ci.svc"}]}}, "such as db.ci.svc.cluster.local"),
        ({"egress": {"allow": [{"name": "10.0.0.5"}]}}, "put it in cidr"),
        ({"egress": {"allow": [{"name": "https://pypi.org/"}]}}, "only a host name"),
        ({"egress": {"allow": [{"ports": [{"port": 443}]}]}}, "add cidr or name"),
        ({"mtu": 9000}, "mtu"),
    ],
)
def test_bad_parameters_fail_prepare_and_leave_nothing(harness, tap, config, words):
    with pytest.raises(ClaimError, match=words):
        tap(**config)

    assert list(harness.cdi_dir.glob("*")) == []


def test_a_long_list_is_taken_and_the_error_for_one_over_the_limit_starts_with_the_reason(tap):
    def ranges(count):
        return [f"10.{number // 256}.{number % 256}.0/24" for number in range(count)]

    assert tap(egress={"deny": ranges(96)})
    with pytest.raises(ClaimError) as refusal:
        tap(egress={"deny": ranges(1025)})
    assert str(refusal.value).endswith(
        "egress.deny: has 1,025 entries, and the limit is 1,024: merge or remove some"
    )
    with pytest.raises(ClaimError, match=r"egress.deny: should be a list \(it is"):
        tap(egress={"deny": ", ".join(ranges(96))})


def test_only_link_local_and_metadata_addresses_can_be_in_the_admins_list(harness):
    harness.start("tap", {"allowLinkLocal": ["169.254.1.0/24", "168.63.129.16", "100.100.100.200"]})
    with pytest.raises(InputError, match=r"should all be within 169\.254\.0\.0/16"):
        harness.start("tap", {"allowLinkLocal": ["10.0.0.0/8"]})


def test_a_claim_keeps_its_tap_when_the_admins_defaults_change(harness, tap):
    claim = harness.claim("tap-0")
    before = harness.prepare(claim)

    harness.start("tap", {"slots": 4, "subnet": "10.1.0.0/24", "mtu": 1400})

    assert harness.container(claim) == before
    assert tap().env["DRA_GUEST_ADDRESS"] == "10.1.0.2/24"


def test_prepare_waits_for_the_helper_and_repeats_its_faults(harness):
    harness.host.add_node("/dev/net/tun")
    harness.start("tap", {"slots": 4})
    with pytest.raises(ClaimError, match="the tap helper does not run on this node"):
        harness.prepare(harness.claim("tap-0"), timeout=0.5)

    with listening_helper(harness.kubelet_dir, kernel_fault="no NAT: load nft_masq"):
        with pytest.raises(ClaimError, match="load nft_masq"):
            harness.prepare(harness.claim("tap-0"))
        assert harness.scan()["tap"].problem == "no NAT: load nft_masq"


def test_only_an_up_to_date_helper_with_wireguard_gives_the_attribute_which_outlasts_it(harness):
    def attributes():
        harness.start("tap", {"slots": 4})
        return harness.scan()["tap"].attributes

    harness.host.add_node("/dev/net/tun")
    assert attributes() == {}
    with listening_helper(harness.kubelet_dir, tunnel_fault="no tunnel: load wireguard"):
        assert attributes() == {}
    with listening_helper(harness.kubelet_dir) as helper_files:
        assert attributes() == {"wireguard": True}
    assert attributes() == {"wireguard": True}
    helper_files.status_file.write_text(HelperStatus(version=0).model_dump_json())
    assert attributes() == {}


def test_a_helper_that_starts_later_brings_the_attribute_without_a_periodic_scan(rig):
    def attributes():
        return rig.published().get("tap-0", {}).get("attributes", {})

    rig.host.add_node("/dev/net/tun")
    rig.run(kinds={"tap": {}}, rescanInterval="1h")
    assert "wireguard" not in wait_for("a tap", attributes)

    with listening_helper(rig.kubelet.root):
        wait_for("the attribute", lambda: "wireguard" in attributes())


def test_the_taps_of_one_claim_may_not_collide(tap_node):
    def prepare(**second):
        configs = for_request("a", ports=[{"port": 80}]), for_request("b", **second)
        return tap_node.run_claim(tap_node.claim({"a": "tap-0", "b": "tap-1"}, *configs))

    apart = {"name": "tap1", "subnet": "10.0.0.0/24"}
    with pytest.raises(ClaimError, match="two taps are named tap0"):
        prepare()
    with pytest.raises(ClaimError, match="give each tap its own subnet"):
        prepare(name="tap1")
    with pytest.raises(ClaimError, match="port 80/TCP leads to both"):
        prepare(**apart, ports=[{"port": 80}])
    assert prepare(**apart).mounted("/run/taps/tap1").is_dir()


def test_each_tap_has_variables_under_its_own_name_and_the_plain_ones_are_of_one_tap(tap_node):
    def prepare(first, second):
        configs = for_request("a", name=first), for_request("b", name=second, subnet="10.0.0.0/24")
        return tap_node.run_claim(tap_node.claim({"a": "tap-0", "b": "tap-1"}, *configs)).env

    env = prepare("wan", "lan-1")

    assert env["DRA_GUEST_WAN_ADDRESS"] == "203.0.113.2/24"
    assert (env["DRA_TAP_LAN_1_NAME"], env["DRA_GUEST_LAN_1_GATEWAY"]) == ("lan-1", "10.0.0.1")
    own = {"wan": "WAN", "lan-1": "LAN_1"}[env["DRA_TAP_NAME"]]
    for fact in ("MAC", "ADDRESS", "GATEWAY", "IP_ARG"):
        assert env[f"DRA_GUEST_{fact}"] == env[f"DRA_GUEST_{own}_{fact}"]
    with pytest.raises(ClaimError, match="lan_1 and lan-1 would have the same variables"):
        prepare("lan_1", "lan-1")


def test_a_members_guest_has_its_mac_and_the_address_of_its_index(tap_node):
    rig = tap_node
    start_controller(rig)
    domain = rig.domain(network={"subnet": "198.19.0.0/30"})

    def join(name):
        pod, claim = member(rig, domain, name, devices={"tap": "tap-0"})
        give_address(rig, pod, "198.18.0.9")
        return rig.run_claim(claim)

    first = join("a")
    assert first.env["DRA_GUEST_ADDRESS"] == "198.19.0.2/30"
    assert first.env["DRA_GUEST_MAC"] == first.env["DRA_DOMAIN_MAC"]
    directory = first.mounted("/run/domains/lab")
    wait_for("its name", lambda: "198.19.0.2 guest-0.lab\n" in read(directory, "hosts"))
    assert json.loads(read(directory, "peers.json"))[0]["guestAddress"] == "198.19.0.2"
    with pytest.raises(ClaimError, match=r"has index 1.*a larger network.subnet"):
        join("b")


def test_doctor_names_what_the_helper_found(rig):
    def taps():
        checks = report(rig, "doctor", cluster=False)["checks"]
        return [(check["status"], check["fix"]) for check in checks if check["check"] == "taps"]

    rig.configure(kinds={"tap": {}})
    assert [status for status, _ in taps()] == ["broken"]
    with listening_helper(rig.kubelet.root, hook_fault="noexec: set hookDir", tunnel_fault="a: b"):
        assert taps() == [("broken", "set hookDir"), ("warning", "b"), ("warning", ANY)]


def test_no_tap_is_offered_while_the_host_cannot_run_the_hook(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(hook_program, "HOST_MOUNTS", tmp_path / "mountinfo")
    mounts = "1 0 0:0 / / rw,noexec - ext4 disk rw", "2 1 0:1 / /opt rw - ext4 other rw"
    hook_program.HOST_MOUNTS.write_text("\n".join(mounts))
    rig.host.add_node("/dev/net/tun")

    with listening_helper(rig.kubelet.root):
        rig.run(kinds={"tap": {}})
        rig.agent.wait_for_log("is on a noexec mount: set kinds.tap.hookDir")
        assert "tap-0" not in rig.published()

        rig.reload(kinds={"tap": {"hookDir": "/opt/hooks"}})
        wait_for("the tap", lambda: "tap-0" in rig.published())


def test_clear_node_removes_a_hook_that_was_installed_elsewhere(rig):
    rig.host.write("/opt/hooks/dra-tap-hook", "")
    rig.host.write("/opt/hooks/other", "")
    with listening_helper(rig.kubelet.root) as helper_files:
        helper_files.hook_dir_note.write_text("/opt/hooks")

    assert "is out of sight" in clear(rig, f"--host-root={rig.root}").stderr
    assert clear(rig, f"--host-root={rig.host.root}").returncode == 0

    assert [path.name for path in rig.host.path("/opt/hooks").iterdir()] == ["other"]
    assert not helper_files.directory.exists()
