"""Tries the hook and the kernel, so that a fault shows before a pod meets it."""

import subprocess
from collections.abc import Callable
from contextlib import closing
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from dra_driver.kinds.tap.helper_files import HelperStatus, TapId
from dra_driver.kinds.tap.plan import plan_tap
from dra_driver.kinds.tap.settings import Port, TapConfig, TapSettings
from dra_driver.model.errors import describe
from dra_driver.sdk.network_namespaces import entered
from dra_driver.tap_helper import nftables, rules, tunnel
from dra_driver.tap_helper.egress import TapEgress
from dra_driver.tap_helper.netfilter import Netfilter
from dra_driver.tap_helper.pod import Pod
from dra_driver.tap_helper.policies import Policies, Policy, surroundings

_USAGE_STATUS = 2


def self_test(hook: Path, last: HelperStatus | None) -> HelperStatus:
    """Try only what has not passed yet. A node may lack WireGuard for good."""
    member = {"uid": "self-test", "index": "0", "subnet": "198.19.0.0/24"}
    trials = {
        "hook_fault": (
            partial(_run_hook, hook),
            "the tap hook can't be run ({}): if its directory is mounted noexec, set "
            "kinds.tap.hookDir to one that is not",
        ),
        "kernel_fault": (
            partial(_try_rules, None),
            "a tap's rules can't be loaded ({}): use nft 1.0.6 and Linux 5.10 or later, and load "
            "the modules nf_tables, nft_ct, nft_chain_nat, nft_nat, nft_masq, nft_fib_ipv4, "
            "nft_reject_ipv4 and nf_conntrack_netlink",
        ),
        "tunnel_fault": (
            partial(_try_rules, member),
            "the kernel refuses the tunnel of a Domain's network ({}): load the modules "
            "wireguard, vxlan, nft_fwd_netdev and nft_limit",
        ),
    }
    due = (name for name in trials if last is None or getattr(last, name))
    return HelperStatus.of(**{name: _fault(*trials[name]) for name in due})


def _fault(attempt: Callable[[], None], message: str) -> str | None:
    try:
        attempt()
    except (OSError, NetlinkError, subprocess.SubprocessError) as error:
        return message.format(describe(error))
    return None


def _run_hook(hook: Path) -> None:
    status = subprocess.run([hook], capture_output=True, timeout=10).returncode
    if status != _USAGE_STATUS:
        raise OSError(f"it ended with status {status}")


def _try_rules(member: dict[str, str] | None) -> None:
    """Install real rules in a namespace of their own, with its loopback in the tap's place."""
    config = TapConfig(kind="TapConfig", ports=(Port(port=80),))
    plan = plan_tap(TapSettings(), config, member).model_copy(update={"name": "lo"})
    addresses = (IPv4Address("192.0.2.1"),)
    pod = Pod(addresses=addresses, neighbours=(), resolvers=addresses)
    policies = Policies([Policy(plan.egress)], surroundings((), (), b""), {})
    egress = TapEgress(plan, pod, policies, {"UDP": 53, "TCP": 53}).chains()
    with entered(None), IPRoute() as netlink, closing(Netfilter(plan.table)) as netfilter:
        if member:
            tunnel.create(netlink, plan, TapId("self-test", "tap"))
        nftables.install(rules.tables(plan, egress, addresses))
        list(netfilter.connections_from(plan.guest.packed))
