import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from dra_driver.cli.cluster import ask_cluster, cluster_flags
from dra_driver.cli.flags import output_flag
from dra_driver.cli.output import coloured, print_json, print_table, printable
from dra_driver.model.errors import InputError, quoted
from dra_driver.model.names import is_dns_label

if TYPE_CHECKING:
    from dra_driver.infra.cluster.user_connection import Cluster
    from dra_driver.tools.diagnosis.explain.explanation import Explanation

_COLOURS = {"healthy": "green", "waiting": "yellow", "unknown": "yellow", "stuck": "red"}


@click.command()
@click.argument("pod")
@click.option("-n", "--namespace", metavar="NAME", help="Default: the context's namespace.")
@cluster_flags
@output_flag
def explain(
    pod: str, namespace: str | None, kubeconfig: str | None, context: str | None, output: str
) -> None:
    """Say why a pod waits or lacks its device, and what to do.

    It walks from the pod to its claims, classes, slices, allocation, node agent and domain. It only
    reads, and names what you may not read.

    POD may also be deployment/NAME, or a statefulset, daemonset, replicaset or job. That finds a
    quota which keeps its pods from being created.

    Exit status 1: the pod is stuck, or the cluster could not be asked.
    """
    from dra_driver.tools.diagnosis.explain.explanation import explain_target
    from dra_driver.tools.diagnosis.explain.reader import ClusterReader
    from dra_driver.tools.diagnosis.explain.workloads import parse_target

    target = parse_target(pod)
    if namespace and not is_dns_label(namespace):
        raise InputError([f"-n: {quoted(namespace)} should be up to 63 of a-z, 0-9 and inner '-'"])

    async def question(cluster: "Cluster") -> "Explanation":
        return await explain_target(ClusterReader(cluster), target, namespace or cluster.namespace)

    explanation = ask_cluster(kubeconfig, context, question)
    if output == "json":
        _print_json(explanation)
    else:
        _print_text(explanation)
    sys.exit(0 if explanation.finding.verdict in ("healthy", "waiting") else 1)


def _print_json(explanation: "Explanation") -> None:
    finding = explanation.finding
    print_json(
        {
            "kind": explanation.kind,
            "namespace": explanation.namespace,
            "name": explanation.name,
            "verdict": finding.verdict,
            "cause": finding.cause,
            "summary": f"{explanation.headline}: {finding.problem}.",
            "fix": finding.fix,
            "steps": [asdict(step) for step in explanation.steps],
            "unseen": explanation.forbidden,
        }
    )


def _print_text(explanation: "Explanation") -> None:
    finding = explanation.finding
    headline = coloured(explanation.headline, _COLOURS[finding.verdict])
    click.echo(f"{headline}: {printable(finding.problem)}.")
    if finding.fix:
        click.echo(f"Fix: {printable(finding.fix)}.")
    click.echo()
    print_table(["STEP", "FOUND"], [(step.stage, step.found) for step in explanation.steps])
    if explanation.forbidden:
        click.echo(f"\nNot seen, for lack of permission: {', '.join(explanation.forbidden)}.")
