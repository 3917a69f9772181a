"""Whether the cluster serves DRA, and whether anything needs it to."""

from dra_driver.kinds.registry import ON_BY_DEFAULT
from dra_driver.kube.untyped import DRA_GROUP
from dra_driver.model.errors import first_few
from dra_driver.model.releases import version_of
from dra_driver.sdk.settings import ClaimOnlySettings
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.verdicts import Status, Verdict, broken, ok

_DRA_BETA = (1, 32)
_DRA_STABLE = (1, 34)


async def check(context: CheckContext) -> list[Verdict]:
    if context.cluster.dra:
        return [ok(f"{DRA_GROUP}/{context.cluster.dra} is served")]
    version = version_of(context.cluster.version)
    # Where Kubernetes has DRA off by default, a kind that nobody asked for is merely idle.
    idle = ON_BY_DEFAULT if version < _DRA_STABLE else ()
    stranded = [
        key
        for key, config in context.kinds
        if config.settings.serve == "dra"
        or (isinstance(config.settings, ClaimOnlySettings) and key not in idle)
    ]
    fix = f"{_how_to_turn_on(version)}, then run `helm upgrade`"
    if stranded:
        message = f"DRA is not served, and no pod can get {first_few(stranded)} without it"
        return [broken(message, f"{fix}; or turn that off, or serve it on the classic route")]
    message = "DRA is not served: classic resources work, and claims and Domains don't"
    return [Verdict(Status.NOTE, message, fix)]


def _how_to_turn_on(version: tuple[int, ...]) -> str:
    if not version:
        return f"use Kubernetes 1.34 or later, with {DRA_GROUP} left on"
    if version >= _DRA_STABLE:
        return f"stop turning {DRA_GROUP} off in the API server's --runtime-config or feature gates"
    if version >= _DRA_BETA:
        return (
            "turn on the feature gate DynamicResourceAllocation in the control plane and kubelets, "
            f"and give the API server --runtime-config={DRA_GROUP}/v1beta1=true"
        )
    return "upgrade to Kubernetes 1.34 or later"
