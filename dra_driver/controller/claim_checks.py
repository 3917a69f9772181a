"""What the built-in kinds would refuse in a claim on any node, judged before it is allocated.

The controller applies this to each Domain's template. A request's kind is known only if it names
one of the built-in kinds' DeviceClasses, and nothing is assumed of any other request.
"""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network
from itertools import combinations, groupby

from dra_driver.controller.templates import Alternative, MemberClaim
from dra_driver.infra.json_text import compact_json
from dra_driver.infra.schema import Schema
from dra_driver.kinds.domain import required_config
from dra_driver.kinds.registry import KINDS, load_kind
from dra_driver.kinds.tap.plan import check_fits_beside, check_tap_count
from dra_driver.kinds.tap.settings import TapConfig
from dra_driver.kube.claims import check_addressee, check_parameter_size
from dra_driver.model.claims import OpaqueConfig
from dra_driver.sdk.interface import Grant, Kind
from dra_driver.sdk.parameters import check_fit, parse_parameters


class ClaimChecks:
    def __init__(self) -> None:
        self._kinds = {key: load_kind(key) for key in KINDS}
        self._kind_of_class = {
            device_type.device_class: key
            for key, kind in self._kinds.items()
            for device_type in kind.description.all_device_types
            if device_type.device_class and not device_type.is_template
        }

    def check(self, claim: MemberClaim, network: IPv4Network | None) -> None:
        """Raise TenantError for a fault in a claim whose pod joins this network."""
        for driver, config in claim.configs():
            check_addressee(driver, config.parameters.get("apiVersion"))
        requests = list(claim.alternatives())
        drivers = dict.fromkeys(kind.driver for kind in self._kinds.values())
        configs = [pair for name in drivers for pair in self._parsed(claim, name, requests)]
        taps = []
        for request in requests:
            applying = (parsed for config, parsed in configs if config.applies_to(request.name))
            grant = Grant((), parameters=tuple(applying))
            if self._kind_of(request) == "domain":
                required_config(grant)
            elif self._kind_of(request) == "tap":
                check_tap_count(request.name, request.count)
                taps.append((request.main_request, grant.config(TapConfig)))
        _check_taps(taps, network)

    def _kind_of(self, request: Alternative) -> str:
        """Return the kind's key, or "" if it is not known."""
        return self._kind_of_class.get(request.device_class, "")

    def _parsed(
        self, claim: MemberClaim, driver: str, requests: Sequence[Alternative]
    ) -> Iterable[tuple[OpaqueConfig, Schema]]:
        configs = [config for addressee, config in claim.configs() if addressee == driver]
        check_parameter_size(driver, (compact_json(config.parameters) for config in configs))
        kinds = {key: kind for key, kind in self._kinds.items() if kind.driver == driver}
        schemas = [schema for kind in kinds.values() for schema in kind.parameter_schemas]
        unknown = [request.name for request in requests if not self._kind_of(request)]
        for config in configs:
            is_built_in = config.parameters.get("kind") in [one.__name__ for one in schemas]
            # Such parameters may be for a kind from another package, which only some nodes have.
            if not is_built_in and any(map(config.applies_to, unknown)):
                continue
            parameters = parse_parameters(config, schemas)
            check_fit(config, parameters, self._worst_allocation(config, parameters, requests))
            yield config, parameters

    def _worst_allocation(
        self, config: OpaqueConfig, parameters: Schema, requests: Sequence[Alternative]
    ) -> list[tuple[str, str, type[Kind]]]:
        """Return the alternative of each request that suits the config least.

        The scheduler may choose any. Return nothing if one of unknown kind may suit the config.
        """

        def suitability(request: Alternative) -> int:
            if not config.names(request.name):
                return 1
            kind = self._kinds.get(self._kind_of(request))
            return 0 if kind and type(parameters) not in kind.parameter_schemas else 2

        groups = groupby(requests, lambda request: request.main_request)
        chosen = [min(alternatives, key=suitability) for _, alternatives in groups]
        kinds = [(one.name, self._kind_of(one)) for one in chosen]
        if any(config.names(name) and not kind for name, kind in kinds):
            return []
        return [(name, kind, self._kinds[kind]) for name, kind in kinds if kind]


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
