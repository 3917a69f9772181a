"""The one way in which an operator's command reaches a cluster. The agent never takes it."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from dra_driver.cli.flags import F
from dra_driver.cli.output import printable
from dra_driver.kube.connection import Cluster, connect_as_user
from dra_driver.kube.transport import ApiError
from dra_driver.model.errors import DriverError

T = TypeVar("T")


def cluster_flags(command: F) -> F:
    """Gives the command `kubeconfig` and `context`."""
    kubeconfig = click.option(
        "--kubeconfig",
        envvar="KUBECONFIG",
        show_envvar=True,
        metavar="FILE",
        help="One file, or a list with colons. "
        "Default: ~/.kube/config, or else the pod's service account.",
    )
    context = click.option(
        "--context", metavar="NAME", help="The kubeconfig's context. Default: its current one."
    )
    return kubeconfig(context(command))


def ask_cluster(
    kubeconfig: str | None, context: str | None, question: Callable[[Cluster], Awaitable[T]]
) -> T:
    """The question's answer. Whatever keeps it from one is a DriverError of one line.

    That is a NoClusterError if nothing names a cluster, and an InputError for a bad kubeconfig.
    """

    async def ask() -> T:
        async with connect_as_user(kubeconfig, context, os.environ) as cluster:
            return await question(cluster)

    try:
        return asyncio.run(ask())
    except ApiError as error:
        fix = ": ask the cluster's admin for that permission" if error.status == 403 else ""
        raise DriverError(printable(f"{error}{fix}")) from None
