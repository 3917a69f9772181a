"""One pod spec: its classic limits go, and claims and their templates take their place."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import DRIVER, Json, is_object_name, label_for, shortened
from dra_driver.tools.migration.manifests import Container, Manifest, PodSpec, dig
from dra_driver.tools.migration.names import Target, Targets, unused_name
from dra_driver.tools.migration.notes import Notes

_MAX_DEVICES = 32  # in one claim
_API_GROUP = "resource.k8s.io"
_KIND = "ResourceClaimTemplate"
_MAX_NAME_LENGTH = 253
_DIGEST = len("-01234567")  # what `label_for` adds

_WHOLE_NUMBER = re.compile(r"\+?([0-9]{1,9})(?:\.0*|000m)?")


def version_in(manifests: Iterable[Manifest]) -> str | None:
    """The version in which the input's own DRA objects are written."""
    for manifest in manifests:
        group, _, version = str(manifest.body.get("apiVersion")).partition("/")
        if group == _API_GROUP and version in ("v1", "v1beta2", "v1beta1"):
            return version
    return None


class Templates:
    """Each workload gets its own, so that it can be deployed and pruned by itself.

    A template's spec can't be changed, so its name says what it asks for.
    """

    def __init__(self, version: str, given: Iterable[Manifest]) -> None:
        self._version = version
        self._specs = {
            (manifest.namespace, manifest.name): _as_text(dig(manifest.body, ("spec", "spec")))
            for manifest in given
            if manifest.kind == _KIND
        }
        self._made_for: dict[tuple[str, str], Manifest] = {}

    def named(
        self, workload: Manifest, target: Target, count: int, threads: int
    ) -> tuple[str, Json | None]:
        """A template's name, and the template unless the input or an earlier call has it."""
        spec = {"devices": self._devices(target, count, threads)}
        name = self._name(workload, target, count, spec)
        key = workload.namespace, name
        if key in self._specs and not _is_a_copy(workload, self._made_for.get(key)):
            return name, None
        self._specs[key], self._made_for[key] = _as_text(spec), workload
        namespace = {"namespace": workload.namespace} if workload.namespace else {}
        return name, {
            "apiVersion": f"{_API_GROUP}/{self._version}",
            "kind": _KIND,
            "metadata": {"name": name, **namespace},
            "spec": {"spec": spec},
        }

    def _name(self, workload: Manifest, target: Target, count: int, spec: Json) -> str:
        """With a digest of the spec, if a template that asks for something else has the name."""
        stem = workload.name if is_object_name(workload.name) else workload.kind.lower()
        times = f"-x{count}" if count > 1 else ""
        name = shortened(f"{stem}-{target.name}{times}", _MAX_NAME_LENGTH)
        if self._specs.get((workload.namespace, name), _as_text(spec)) == _as_text(spec):
            return name
        digested = label_for(name.replace(".", "-"), json.dumps(spec), len(name) + _DIGEST)
        return digested[-_MAX_NAME_LENGTH:].lstrip("-")

    def _devices(self, target: Target, count: int, threads: int) -> Json:
        wanted: Json = {"deviceClassName": target.device_class}
        # On cores of another size the pod should wait, not get other CPUs than it asked for.
        attribute = ("threads", threads) if target.counts_threads else target.attribute
        if attribute:
            key, value = attribute
            test = f'device.attributes["{DRIVER}"].{key} == {json.dumps(value)}'
            wanted["selectors"] = [{"cel": {"expression": test}}]
        if target.shared and count > 1:
            # A count asks for distinct devices, and a node may publish a shared one just once.
            names = [f"{target.name}-{number}" for number in range(1, count + 1)]
            return {"requests": [self._request(name, wanted) for name in names]}
        if count > 1:
            wanted["count"] = count
        devices: Json = {"requests": [self._request(target.name, wanted)]}
        if target.counts_threads and count > 1:
            devices["constraints"] = [{"matchAttribute": f"{DRIVER}/numaNode"}]
        return devices

    def _request(self, name: str, wanted: Json) -> Json:
        return {"name": name} | (wanted if self._version == "v1beta1" else {"exactly": wanted})


def _is_a_copy(workload: Manifest, earlier: Manifest | None) -> bool:
    """The same object again, as in the files of two environments, which are applied apart."""
    return earlier is not workload and str(earlier) == str(workload)


def _as_text(data: object) -> object:
    """As manifests are read, with numbers as text."""
    return json.loads(json.dumps(data), parse_int=str)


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


def needs_of(pod: PodSpec, targets: Targets) -> list[Need]:
    groups = {"containers": pod.containers, "initContainers": pod.init_containers}
    return [
        Need(group, index, container, resource, target, count)
        for group, containers in groups.items()
        for index, container in enumerate(containers)
        for resource in container.resources.names
        if (target := targets.get(resource)) and (count := _count(container, resource))
    ]


def _count(container: Container, resource: str) -> int:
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
        if count > _MAX_DEVICES:
            limit = f"a claim holds up to {_MAX_DEVICES} devices"
            raise InputError([f"{need.resource}: {need.count} is too many, since {limit}"])
        return count

    def _share(self, need: Need, count: int, sizes: dict[str, int]) -> list[str]:
        """As the kubelet does, an init container uses the devices that later containers get.

        It takes the smallest claim that is enough, or else the largest ones and a new one.
        """
        names: list[str] = []
        missing = count
        for name in sorted(sizes, key=lambda it: (sizes[it] < count, abs(sizes[it] - count))):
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
        taken = [it.name for it in self._pod.resource_claims] + [it["name"] for it in self._claims]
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
