"""Whether the agents have the API rights that their kinds need."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from dra_driver.kinds.registry import KindConfig
from dra_driver.kube.resources import Resource
from dra_driver.kube.transport import ApiError
from dra_driver.kube.untyped import CLAIMS, NODES, SLICES
from dra_driver.model.errors import counted
from dra_driver.model.names import Json
from dra_driver.tools.diagnosis.doctor.context import CheckContext
from dra_driver.tools.diagnosis.doctor.installation import Pool
from dra_driver.tools.diagnosis.doctor.verdicts import CannotTellError, Verdict, broken, ok

Right = tuple[Resource[Any], str]

_REVIEWS = Resource[Any]("authorization.k8s.io", "subjectaccessreviews", "v1")
_OWN_REVIEWS = Resource[Any]("authorization.k8s.io", "selfsubjectaccessreviews", "v1")
_POD_STATUS = Resource[Any]("", "pods/status", "v1")
_FIX = "run `helm upgrade`, which restores the agents' ClusterRole and its binding"


def needed_rights(
    kinds: Iterable[KindConfig], *, dra: bool, wakes_pods: bool = False
) -> list[Right]:
    rights: list[Right] = [(NODES, "list"), (NODES, "watch")]
    if dra:
        rights += [(SLICES, verb) for verb in ("list", "watch", "create", "update", "delete")]
        rights += [(CLAIMS, "get"), (CLAIMS, "list")]
        rights += [right for config in kinds for right in config.kind.rights]
        rights += [(_POD_STATUS, "patch")] if wakes_pods else []
    return list(dict.fromkeys(rights))


async def check(context: CheckContext) -> list[Verdict]:
    """With no DaemonSet in sight, credentials that come with a config are taken for the agent's."""
    accounts = {(pool.ref.namespace, pool.account): pool for pool in context.cluster.pools.items}
    if not (accounts or context.node_view):
        raise CannotTellError("there is no agent whose rights could be checked")
    if not (accounts or context.node.knows_kinds):
        raise CannotTellError(
            "no agent is in sight, and these credentials may not be an agent's",
            "run `kubectl dra doctor` as an admin, or pass the agent's own --config",
        )
    rights = needed_rights(
        (config for _, config in context.kinds),
        dra=context.cluster.dra is not None,
        wakes_pods=any(pool.wakes_pods for pool in context.cluster.pools.items),
    )
    pools: list[Pool | None] = [*accounts.values()] or [None]
    return [await _judge(context, pool, rights) for pool in pools]


async def _judge(context: CheckContext, pool: Pool | None, rights: list[Right]) -> Verdict:
    who = f"service account {pool.ref.namespace}/{pool.account}" if pool else "this identity"
    reviews = _REVIEWS if pool else _OWN_REVIEWS

    async def allowed(resource: Resource[Any], verb: str) -> bool:
        plural, _, subresource = resource.plural.partition("/")
        asked = {
            "group": resource.group,
            "resource": plural,
            "subresource": subresource,
            "verb": verb,
        }
        spec = {"resourceAttributes": asked, **(_subject(pool) if pool else {})}
        review = await context.cluster.api.review(reviews, spec)
        if not isinstance(status := review.get("status"), dict):
            raise ApiError("the API server's answer has no status")
        return bool(status.get("allowed"))

    try:
        answers = await asyncio.gather(*(allowed(*right) for right in rights))
    except ApiError as error:
        raise CannotTellError(f"can't ask what {who} may do: {error}") from None
    lacking = defaultdict(list)
    for (resource, verb), answer in zip(rights, answers, strict=True):
        if not answer:
            lacking[resource].append(verb)
    if lacking:
        listed = "; ".join(f"{', '.join(verbs)} {resource}" for resource, verbs in lacking.items())
        return broken(f"{who} may not: {listed}", _FIX)
    return ok(f"{who} has the {counted(len(rights), 'right')} that the agent needs")


def _subject(pool: Pool) -> Json:
    namespace = pool.ref.namespace
    groups = ["system:authenticated", "system:serviceaccounts"]
    return {
        "user": f"system:serviceaccount:{namespace}:{pool.account}",
        "groups": [*groups, f"system:serviceaccounts:{namespace}"],
    }
