"""The names that a shell completes from the cluster."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from dra_driver.cli.cluster import ask_cluster
from dra_driver.model.errors import DriverError

if TYPE_CHECKING:
    from dra_driver.kube.untyped import Resource
    from dra_driver.kube.user_connection import Cluster


def complete_namespace(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from dra_driver.kube.untyped import Resource

    names = _names(context, Resource("", "namespaces", "v1"), lambda _: "")
    return [name for name in names if name.startswith(incomplete)]


def complete_target(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    from dra_driver.tools.diagnosis.explain.workloads import TYPE_NAMES, parse_target

    prefix = incomplete[: incomplete.rfind("/") + 1]
    candidates = [] if prefix else [f"{name}/" for name in TYPE_NAMES]
    with suppress(DriverError):
        resource = parse_target(f"{prefix}any").resource
        names = _names(
            context, resource, lambda cluster: context.params.get("namespace") or cluster.namespace
        )
        candidates += [prefix + name for name in names]
    return [candidate for candidate in candidates if candidate.startswith(incomplete)]


def _names(
    context: click.Context, resource: "Resource", namespace: Callable[["Cluster"], str]
) -> list[str]:
    """An error would garble the user's command line, so it gives no names instead."""

    async def question(cluster: "Cluster") -> list[str]:
        items = cluster.api.items(resource, namespace(cluster))
        return [item["metadata"]["name"] async for item in items]

    with suppress(DriverError):
        return ask_cluster(
            context.params.get("kubeconfig"), context.params.get("context"), question
        )
    return []
