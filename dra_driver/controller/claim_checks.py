"""What the built-in kinds would refuse in a claim on any node, judged before it is allocated.

The controller applies this to each Domain's template. A request's kind is known only if it names
one of the built-in kinds' DeviceClasses, and nothing is assumed of any other request.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network
from itertools import combinations, groupby

from dra_driver.controller.template_spec import alternatives_of
from dra_driver.infra.json_text import compact_json
from dra_driver.infra.schema import Schema
from dra_driver.kinds.domain import required_config
from dra_driver.kinds.registry import KINDS, description_of, load_kind
from dra_driver.kinds.tap.plan import check_fits_beside, check_tap_count
from dra_driver.kinds.tap.settings import TapConfig
from dra_driver.kube.claims import check_addressee, check_parameter_size
from dra_driver.model.claims import OpaqueConfig
from dra_driver.model.names import Json
from dra_driver.sdk.interface import Grant, Kind
from dra_driver.sdk.parameters import check_fit, parse_parameters


@dataclass(frozen=True)
class _Request:
    name: str  # "request" or "request/subrequest"
    kind: str | None  # the kind's key, if it is known
    count: int

    @property
    def main_name(self) -> str:
        return self.name.partition("/")[0]


class ClaimChecks:
    def __init__(self) -> None:
        self._kinds = {key: load_kind(key) for key in KINDS}
        self._kind_of_class = {
            device_type.device_class: key
            for key, kind in self._kinds.items()
            for device_type in description_of(kind).all_device_types
            if device_type.device_class and not device_type.is_template
        }

    def check(self, devices: Json, network: IPv4Network | None) -> None:
        """Raise TenantError for a fault in a claim's `devices`, whose pod joins this network."""
        for entry in devices["config"]:
            check_addressee(
                entry["opaque"]["driver"], entry["opaque"]["parameters"].get("apiVersion")
            )
        requests = [self._request(name, wish) for name, wish in alternatives_of(devices)]
        drivers = dict.fromkeys(kind.driver for kind in self._kinds.values())
        configs = [pair for name in drivers for pair in self._parsed(devices, name, requests)]
        taps = []
        for request in requests:
            applying = (parsed for config, parsed in configs if config.applies_to(request.name))
            grant = Grant((), parameters=tuple(applying))
            if request.kind == "domain":
                required_config(grant)
            elif request.kind == "tap":
                check_tap_count(request.name, request.count)
                taps.append((request.main_name, grant.config(TapConfig)))
        _check_taps(taps, network)

    def _request(self, name: str, wish: Json) -> _Request:
        count = wish.get("count")  # The API server refuses one that is not a number.
        kind = self._kind_of_class.get(wish.get("deviceClassName", ""))
        return _Request(name, kind, count if isinstance(count, int) else 1)

    def _parsed(
        self, devices: Json, driver: str, requests: Sequence[_Request]
    ) -> Iterable[tuple[OpaqueConfig, Schema]]:
        configs = [
            OpaqueConfig(entry["opaque"]["parameters"], tuple(entry.get("requests") or ()))
            for entry in devices["config"]
            if entry["opaque"]["driver"] == driver
        ]
        check_parameter_size(driver, (compact_json(config.parameters) for config in configs))
        kinds = {key: kind for key, kind in self._kinds.items() if kind.driver == driver}
        schemas = [schema for kind in kinds.values() for schema in kind.parameter_schemas]
        for config in configs:
            is_built_in = config.parameters.get("kind") in [one.__name__ for one in schemas]
            # Such parameters may be for a kind from another package, which only some nodes have.
            if not is_built_in and any(config.applies_to(r.name) and not r.kind for r in requests):
                continue
            parameters = parse_parameters(config, schemas)
            check_fit(config, parameters, self._worst_allocation(config, parameters, requests))
            yield config, parameters

    def _worst_allocation(
        self, config: OpaqueConfig, parameters: Schema, requests: Sequence[_Request]
    ) -> list[tuple[str, str, type[Kind]]]:
        """Return the alternative of each request that suits the config least.

        The scheduler may choose any. Return nothing if one of unknown kind may suit the config.
        """

        def suitability(request: _Request) -> int:
            if not config.names(request.name):
                return 1
            kind = self._kinds.get(request.kind or "")
            return 0 if kind and type(parameters) not in kind.parameter_schemas else 2

        groups = groupby(requests, lambda request: request.main_name)
        chosen = [min(alternatives, key=suitability) for _, alternatives in groups]
        if any(config.names(one.name) and not one.kind for one in chosen):
            return []
        return [(one.name, one.kind, self._kinds[one.kind]) for one in chosen if one.kind]


def _check_taps(taps: Sequence[tuple[str, TapConfig | None]], network: IPv4Network | None) -> None:
    """Each tap comes with its request. The alternatives of one request never meet."""
    default = TapConfig(kind="TapConfig")
    users: dict[tuple[int, bool], tuple[TapConfig, set[str]]] = {}
    for request, given in taps:
        config, joins = given or default, bool(network) and request == taps[0][0]
        effective = config.model_copy(update={"subnet": network}) if joins else config
        users.setdefault((id(config), joins), (effective, set()))[1].add(request)
    for config, requests in users.values():
        if len(requests) > 1:
            check_fits_beside(config, [config])
    for (one, its_requests), (other, their_requests) in combinations(users.values(), 2):
        if len(its_requests | their_requests) > 1:
            check_fits_beside(other, [one])
