"""From a claim to the grants that its kinds will be given. This validates, and touches nothing."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace

from dra_driver.agent.host_paths import HostPathCheck
from dra_driver.agent.inventory.catalog import Catalog, KnownDevice
from dra_driver.agent.inventory.inventory import Inventory
from dra_driver.infra.schema import Schema
from dra_driver.model.claims import Claim, OpaqueConfig, Result
from dra_driver.model.devices import Device
from dra_driver.model.edits import Edits, merged
from dra_driver.model.errors import ClaimError, TenantError, WaitError, caused_by, quoted
from dra_driver.sdk.interface import Grant, HostChangingKind, Kind, State
from dra_driver.sdk.parameters import check_fit, parse_parameters


@dataclass(frozen=True)
class Step:
    """One kind's part of one request."""

    request: str
    devices: Mapping[int, KnownDevice]  # by position among the claim's results
    claim: Claim
    parameters: tuple[Schema, ...]

    @property
    def _first(self) -> KnownDevice:
        return next(iter(self.devices.values()))

    @property
    def kind(self) -> Kind:
        return self._first.kind

    @property
    def kind_key(self) -> str:
        return self._first.key

    @property
    def name(self) -> str:
        return f"{self.request} {self.kind_key}"

    @property
    def admin_access(self) -> bool:
        return any(self.claim.results[position].admin_access for position in self.devices)

    def grant(self, states: Mapping[str, State]) -> Grant:
        devices = tuple(known.device for known in self.devices.values())
        others = tuple(
            (name.partition(" ")[2], state) for name, state in states.items() if name != self.name
        )
        own = states.get(self.name, {})
        return Grant(
            devices, self.claim, self.parameters, own, request=self.request, other_states=others
        )

    def edits(self, grant: Grant) -> dict[int, Edits]:
        whole = Edits(env=self.kind.variables(grant))
        return {
            position: merged([self.kind.edits(known.device, grant), whole])
            for position, known in self.devices.items()
        }


@dataclass(frozen=True)
class Plan:
    claim: Claim
    steps: tuple[Step, ...]
    planner: "Planner"

    def edits(self, states: Mapping[str, State]) -> dict[int, Edits]:
        """Return the edits by position in the results, or raise if they name a missing path."""
        edits: dict[int, Edits] = {}
        for step in self.steps:
            with caused_by(step.kind_key):
                for position, given in step.edits(step.grant(states)).items():
                    self.planner.host_paths.require(self.claim.results[position].device, given)
                    edits[position] = given
        return edits

    @property
    def devices_with_metadata(self) -> dict[int, Device]:
        """By position in the results. A request that has the file lists all of its devices."""
        always = self.planner.device_metadata
        wanted = {step.request for step in self.steps if always or step.kind.needs_metadata}
        steps = (step for step in self.steps if step.request in wanted)
        return {position: known.device for s in steps for position, known in s.devices.items()}

    @property
    def exclusive(self) -> list[str]:
        """The devices that this claim must hold alone."""
        devices = [known.device for known in self._without_admin_access()]
        return [device.name for device in devices if device.held_alone and not device.shared]

    @property
    def one_route_kinds(self) -> set[str]:
        """The kinds that this claim keeps off the classic route, even if it shares the device."""
        return {known.key for known in self._without_admin_access() if known.one_route}

    @property
    def only_edits(self) -> bool:
        """Whether there is nothing to hold, wait for or do between the intent and the result."""
        has_holds = self.exclusive or self.one_route_kinds
        return not has_holds and all(step.kind.edits_only for step in self.steps)

    @property
    def host_changes(self) -> list[tuple[Step, HostChangingKind]]:
        return [
            (step, step.kind)
            for step in self.steps
            if isinstance(step.kind, HostChangingKind) and not step.admin_access
        ]

    @property
    def kind_keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.kind_key for step in self.steps))

    def check_offered(self) -> None:
        """Raise unless a new claim may have these devices now. Admin access may have any."""
        for planned in self._without_admin_access():
            name = planned.device.name
            known = self.planner.find(name)
            with caused_by(planned.key):
                if known and known.device.problem:
                    raise ClaimError(f"device {name} is unhealthy: {known.device.problem}")
                if known and known.withheld:
                    raise WaitError(f"device {name} is withheld: {known.withheld}")
                if not (known and known.published and _same_use(known.device, planned.device)):
                    raise no_longer_offered(f"device {name}")

    def _without_admin_access(self) -> list[KnownDevice]:
        steps = (step for step in self.steps if not step.admin_access)
        return [known for step in steps for known in step.devices.values()]


@dataclass(frozen=True)
class Planner:
    driver: str
    pool: str
    inventory: Inventory
    host_paths: HostPathCheck
    device_metadata: bool = False  # whether every request gets the metadata file

    def find(self, device: str) -> KnownDevice | None:
        """Look in the latest catalog, from any thread."""
        return self.inventory.catalog.find(self.driver, device)

    def plan(self, claim: Claim) -> Plan:
        catalog = self.inventory.catalog
        groups: dict[tuple[str, str], dict[int, KnownDevice]] = {}
        for position, result in enumerate(claim.results):
            known = self._require(result, catalog)
            groups.setdefault((result.request, known.key), {})[position] = known
        steps = [Step(request, devices, claim, ()) for (request, _), devices in groups.items()]
        steps.sort(key=lambda step: not step.kind.prepares_first)
        kinds = catalog.kinds(self.driver)
        configs = [(config, _parsed(config, kinds, steps)) for config in claim.configs]
        configured = tuple(_configured(step, configs) for step in steps)
        return Plan(claim, configured, self)

    def _require(self, result: Result, catalog: Catalog) -> KnownDevice:
        if result.pool != self.pool:
            raise TenantError(
                f"device {quoted(result.device)} is in pool {quoted(result.pool)}, not on this "
                f'node "{self.pool}": let the scheduler place the pod'
            )
        if known := catalog.find(self.driver, result.device):
            return known
        if reason := catalog.withheld.get(result.device):
            raise ClaimError(f"device {result.device} is withheld: {reason}")
        raise ClaimError(
            f'device {quoted(result.device)} is not on node "{self.pool}": '
            "see the agent's log for why, or delete the pod so that it is scheduled again"
        )


def no_longer_offered(what: str) -> ClaimError:
    return ClaimError(
        f"{what} is no longer offered to claims on this node: "
        "delete the pod so that it is scheduled again"
    )


def _same_use(one: Device, other: Device) -> bool:
    return (one.shared is None, one.hardware) == (other.shared is None, other.hardware)


def _parsed(config: OpaqueConfig, kinds: Mapping[str, Kind], steps: list[Step]) -> Schema:
    owners = {schema: key for key, kind in kinds.items() for schema in kind.parameter_schemas}
    named = config.parameters.get("kind")
    owner = next((key for schema, key in owners.items() if schema.__name__ == named), None)
    with caused_by(owner) if owner else nullcontext():
        parameters = parse_parameters(config, [*owners])
        check_fit(config, parameters, ((s.request, s.kind_key, type(s.kind)) for s in steps))
    return parameters


def _configured(step: Step, configs: list[tuple[OpaqueConfig, Schema]]) -> Step:
    applying = (parameters for config, parameters in configs if config.applies_to(step.request))
    return replace(step, parameters=tuple(applying))
