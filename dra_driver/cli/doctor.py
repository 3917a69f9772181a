"""`dra-driver doctor`, which is also `kubectl dra doctor`."""

import os
import sys

import click

from dra_driver.cli.cluster import ask_cluster, cluster_flags
from dra_driver.cli.flags import output_flag
from dra_driver.cli.node import node_config, node_flags, run_on_node
from dra_driver.cli.output import as_document, coloured, print_json, printable
from dra_driver.kube.connection import connect_as_user
from dra_driver.kube.credentials import credential_source
from dra_driver.model.errors import counted, first_few
from dra_driver.tools.diagnosis.doctor.examination import Diagnosis, examine_cluster, examine_node
from dra_driver.tools.diagnosis.doctor.read_node import USUAL_ROOTS

_COLOURS = {"ok": "green", "note": "cyan", "warning": "yellow", "broken": "red"}
_NODE_PATHS = ("host_root", "kubelet_dir", "device_plugin_dir", "cdi_dir")


@click.command()
@click.option("--node", "on_node", is_flag=True, help="Check this machine, and its cluster.")
@click.option(
    "--cluster", "from_afar", is_flag=True, help="Check the cluster, and not this machine."
)
@click.option(
    "-n", "--namespace", metavar="NAME", default="", help="The agents'. Default: look in all."
)
@cluster_flags
@node_flags
@click.option(
    "--http-address",
    envvar="DRA_HTTP_ADDRESS",
    show_envvar=True,
    metavar="HOST:PORT",
    help="The agent's, to hear its own reasons. Default: ask through the API server.",
)
@output_flag
def doctor(
    on_node: bool,
    from_afar: bool,
    namespace: str,
    config: str | None,
    context: str | None,
    output: str,
    **given: str | None,
) -> None:
    """Check a node and its cluster, and give the fix for each finding. It changes nothing.

    In the agent's pod, on a machine with a kubelet, or given any of a node's paths, it checks that
    node, with the credentials that the agent would have. Elsewhere, and as `kubectl dra doctor`, it
    checks every node, or the one that --node-name names, through the API server.

    Exit status: 1 if anything is broken. Warnings alone leave it 0.
    """
    if on_node and from_afar:
        raise click.UsageError("choose one of --node and --cluster")
    if on_node or (not from_afar and _is_a_node(config, given)):
        found = _examine_node(config, given, context, namespace)
    else:
        only = given["node_name"]
        found = ask_cluster(
            given["kubeconfig"], context, lambda cluster: examine_cluster(cluster, namespace, only)
        )
    if output == "json":
        print_json(
            {"healthy": not found.broken, "complete": not found.not_run, **as_document(found)}
        )
    else:
        _print(found)
    sys.exit(1 if found.broken else 0)


def _is_a_node(file: str | None, given: dict[str, str | None]) -> bool:
    if file or any(given[name] for name in _NODE_PATHS):
        return True
    by_kubectl = click.get_current_context().find_root().info_name == "kubectl dra"
    return not by_kubectl and any(map(os.path.isdir, USUAL_ROOTS))


def _examine_node(
    file: str | None, given: dict[str, str | None], context: str | None, namespace: str
) -> Diagnosis:
    config = node_config(file, given)
    # Never ~/.kube/config unasked: on a node, it may well be another cluster's.
    named = context or credential_source(config.agent.kubeconfig, os.environ)
    cluster = connect_as_user(config.agent.kubeconfig, context, os.environ) if named else None
    return run_on_node(examine_node(config, os.environ, cluster, namespace, configured=bool(file)))


def _print(found: Diagnosis) -> None:
    width = max(len(check.check) for check in found.checks)
    for check in found.checks:
        status = coloured(f"{check.status:<7}", _COLOURS.get(check.status))
        where = f"{first_few(check.nodes)}: " if check.nodes and found.scope == "cluster" else ""
        click.echo(f"{status}  {check.check:<{width}}  {printable(where + check.message)}")
        if check.fix:
            click.echo(f"{'':<7}  {'':<{width}}  fix: {printable(check.fix)}")
    click.echo(f"\n{_summary(found)}.")


def _summary(found: Diagnosis) -> str:
    statuses = [check.status.value for check in found.checks]
    broken, warnings = map(statuses.count, ("broken", "warning"))
    tally = f"{broken} broken, {counted(warnings, 'warning')}"
    if found.not_run:
        return f"{tally}; these checks could not run in full here: {', '.join(found.not_run)}"
    return tally if found.findings else "No findings"
