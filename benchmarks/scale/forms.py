"""The ways in which a node can offer its hypervisor, and the slices of each."""

from dataclasses import dataclass, field

from dra_driver.model.names import Json
from dra_driver.testing.api_client import ApiClient
from dra_driver.testing.node import SimulatedNode, wait_for


@dataclass(frozen=True)
class Form:
    title: str
    claims: bool = True  # False: pods ask for the classic resource, and there are no slices
    gates: str = ""
    kinds: Json = field(default_factory=dict)  # the agent's config


FORMS = {
    "classic": Form("Classic resource, no slices", claims=False),
    "shared": Form("One shared device", gates="DRAConsumableCapacity=true"),
    "slots": Form("110 slots"),
    "2000": Form("2,000 slots", kinds={"hypervisor": {"slots": 2000}}),
}


def published_by_an_agent(api: ApiClient, node_name: str, form: Form) -> list[Json]:
    """The slices that the real agent leaves for a simulated host with /dev/kvm."""
    node = SimulatedNode(node_name, api)
    try:
        node.host.add_hypervisor()
        node.configure(kinds=form.kinds, keepSlots=False)  # even on 1.34: no pod asks for two
        node.kubelet.start()
        node.start_agent()
        return wait_for("the agent's slices", lambda: _whole_pool(api.slices(node_name)), 120)
    finally:
        node.close()


def _whole_pool(slices: list[Json]) -> list[Json]:
    pools = {tuple(one["spec"]["pool"].values()) for one in slices}
    kinds = {d["attributes"]["kind"]["string"] for one in slices for d in one["spec"]["devices"]}
    whole = len(pools) == 1 and slices[0]["spec"]["pool"]["resourceSliceCount"] == len(slices)
    return slices if whole and kinds == {"hypervisor", "domain"} else []
