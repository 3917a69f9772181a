"""The ResourceClaimTemplates that rewritten workloads name."""

import json
from collections.abc import Iterable

from dra_driver.model.names import DRIVER, Json, is_object_name, label_for, shortened
from dra_driver.tools.migration.manifests import Manifest, dig
from dra_driver.tools.migration.workloads.classic import Target

MAX_DEVICES = 32  # in one claim
API_GROUP = "resource.k8s.io"
_KIND = "ResourceClaimTemplate"
_MAX_NAME_LENGTH = 253
_DIGEST = len("-01234567")  # what `label_for` adds


def version_in(manifests: Iterable[Manifest]) -> str | None:
    """The version in which the input's own DRA objects are written."""
    for manifest in manifests:
        group, _, version = str(manifest.body.get("apiVersion")).partition("/")
        if group == API_GROUP and version in ("v1", "v1beta2", "v1beta1"):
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
            "apiVersion": f"{API_GROUP}/{self._version}",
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
