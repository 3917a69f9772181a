"""One pod spec: its classic limits go, and claims take their place."""

import math
import re
from dataclasses import dataclass
from typing import Any

from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import Json
from dra_driver.tools.migration.manifests import Manifest
from dra_driver.tools.migration.naming import unused_name
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.pods import Container, PodSpec
from dra_driver.tools.migration.workloads.classic import Target, Targets
from dra_driver.tools.migration.workloads.templates import MAX_DEVICES, Templates

_WHOLE_NUMBER = re.compile(r"\+?([0-9]{1,9})(?:\.0*|000m)?")


@dataclass(frozen=True)
class Need:
    """What one container asks of one resource."""

    group: str  # containers or initContainers
    index: int
    container: Container
    resource: str
    target: Target
    count: int

    @property
    def runs_first(self) -> bool:
        """It has ended before the main containers start, which a sidecar has not."""
        return self.group == "initContainers" and self.container.restart_policy != "Always"


def resources_of(container: Container) -> list[str]:
    asked = container.resources
    return list(asked.limits | asked.requests) if asked else []


def needs_of(pod: PodSpec, targets: Targets) -> list[Need]:
    groups = {"containers": pod.containers, "initContainers": pod.init_containers}
    return [
        Need(group, index, container, resource, target, count)
        for group, containers in groups.items()
        for index, container in enumerate(containers)
        for resource in resources_of(container)
        if (target := targets.get(resource)) and (count := _count(container, resource))
    ]


def _count(container: Container, resource: str) -> int:
    assert container.resources
    sides = container.resources.limits, container.resources.requests
    written = [side[resource] or "0" for side in sides if resource in side]
    numbers = set(map(_whole_number, written))
    if len(numbers) > 1 or (number := numbers.pop()) is None:
        amounts = " and ".join(map(quoted, dict.fromkeys(written)))
        rule = "give one whole number, the same in limits and requests"
        raise InputError([f"container {quoted(container.name)} has {resource}: {amounts}: {rule}"])
    return number


def _whole_number(quantity: str) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(quantity.strip())
    return int(match[1]) if match else None


class PodClaims:
    def __init__(
        self,
        workload: Manifest,
        pod: PodSpec,
        templates: Templates,
        threads_per_core: int | None,
        notes: Notes,
    ) -> None:
        self._workload, self._pod, self._templates, self._notes = workload, pod, templates, notes
        arm = pod.node_selector.get("kubernetes.io/arch") == "arm64"
        self._threads = threads_per_core or (1 if arm else 2)
        self._threads_are_guessed = not threads_per_core
        self._claims: list[Json] = []
        self.new_templates: list[Json] = []

    def rewrite(self, spec: Json, needs: list[Need]) -> Json:
        """`spec` is left as it is: an alias may show it in another place too."""
        counted = [(need, self._device_count(need)) for need in needs]  # refuses before any claim
        # By resource, the claims that an init container may share, and how many devices each has.
        shareable: dict[str, dict[str, int]] = {need.resource: {} for need in needs}
        for need, count in sorted(counted, key=lambda pair: pair[0].runs_first):
            if need.runs_first:
                names = self._share(need, count, shareable[need.resource])
            else:
                names = [self._claim(need.target, count)]
                if need.group == "containers":
                    shareable[need.resource][names[0]] = count
            containers = list(spec[need.group])
            containers[need.index] = _with_claims(containers[need.index], need.resource, names)
            spec = spec | {need.group: containers}
        return spec | {"resourceClaims": [*(spec.get("resourceClaims") or []), *self._claims]}

    def _device_count(self, need: Need) -> int:
        count = need.count
        if need.target.counts_threads:
            count = math.ceil(need.count / self._threads)
            said = f"{need.resource}: {need.count} counts threads, and the claim counts cores: "
            said += f"{count}, of {self._threads} threads each"
            if self._threads_are_guessed:
                self._notes.warn(f"{said}. Set --threads-per-core: Graviton has 1, and x86 has 2")
            elif need.count % self._threads:
                self._notes.warn(f"{said}, which is rounded up")
        if count > MAX_DEVICES:
            limit = f"a claim holds up to {MAX_DEVICES} devices"
            raise InputError([f"{need.resource}: {need.count} is too many, since {limit}"])
        return count

    def _share(self, need: Need, count: int, sizes: dict[str, int]) -> list[str]:
        """As the kubelet does, an init container uses the devices that later containers get.

        It takes the smallest claim that is enough, or else the largest ones and a new one.
        """
        names: list[str] = []
        missing = count
        for name in sorted(
            sizes, key=lambda candidate: (sizes[candidate] < count, abs(sizes[candidate] - count))
        ):
            if missing > 0:
                names.append(name)
                missing -= sizes[name]
        if missing > 0:
            names.append(self._claim(need.target, missing))
            sizes[names[-1]] = missing
        if missing < 0 or len(names) > 1:
            self._notes.warn(
                f"init container {quoted(need.container.name)} asked for {need.count} of "
                f"{need.resource}, and now shares the claims {', '.join(names)}, so that the pod "
                "takes no more devices than before. A variable that lists devices covers one claim"
            )
        return names

    def _claim(self, target: Target, count: int) -> str:
        taken = {claim.name for claim in self._pod.resource_claims} | {
            c["name"] for c in self._claims
        }
        name = unused_name(target.name, taken)
        template_name, new = self._templates.named(self._workload, target, count, self._threads)
        if new:
            self.new_templates.append(new)
        self._claims.append({"name": name, "resourceClaimTemplateName": template_name})
        return name


def _with_claims(container: Json, resource: str, names: list[str]) -> Json:
    resources: dict[str, Any] = dict(container["resources"])
    for side in ("limits", "requests"):
        if resource in (resources.get(side) or {}):
            resources[side] = {key: n for key, n in resources[side].items() if key != resource}
            if not resources[side]:
                del resources[side]
    resources["claims"] = [*(resources.get("claims") or []), *({"name": name} for name in names)]
    return container | {"resources": resources}
