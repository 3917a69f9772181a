"""What the kinds may have left outside the driver's own directory.

A node is cleared with no config, so this covers every kind, on or off. The plugins that we replace
use most of these names too, so a name alone does not make a file ours.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from dra_driver.kinds.registry import description_of, load_all_kinds
from dra_driver.sdk.description import NodeLabel


@dataclass(frozen=True)
class Footprint:
    drivers: tuple[str, ...]
    classic_sockets: tuple[str, ...]
    classic_cdi_specs: tuple[str, ...]
    node_labels: Mapping[NodeLabel, str]  # to the driver whose state has the marker file


@cache
def footprint() -> Footprint:
    kinds = [(kind.driver, description_of(kind)) for kind in load_all_kinds().values()]
    return Footprint(
        drivers=tuple(dict.fromkeys(driver for driver, _ in kinds)),
        classic_sockets=tuple(name for _, kind in kinds for name in kind.classic_sockets),
        classic_cdi_specs=tuple(name for _, kind in kinds for name in kind.classic_cdi_specs),
        node_labels={kind.node_label: driver for driver, kind in kinds if kind.node_label},
    )
