"""`explain`. Its rules are imported on use, so that completing a name does not wait for them."""

import sys
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from dra_driver.cli.output import coloured, print_document, print_table, printable
from dra_driver.cli.scope import (
    DOCUMENT_FORMATS,
    names_to_complete,
    print_unseen,
    read_cluster,
    view_flags,
)
from dra_driver.kube.resources import DOMAINS, Resource
from dra_driver.model.errors import InputError, counted, first_few, quoted
from dra_driver.model.names import Json, is_object_name
from dra_driver.tools.diagnosis.reader import PODS, WORKLOADS

if TYPE_CHECKING:
    from dra_driver.tools.diagnosis.explain.explanation import Explanation, StuckPods

_KINDS: dict[str, Resource[Any]] = {"Pod": PODS, **WORKLOADS, "Domain": DOMAINS}
_SHORT_NAMES = {
    "po": "pod",
    "deploy": "deployment",
    "rs": "replicaset",
    "sts": "statefulset",
    "ds": "daemonset",
}
_COLOURS = {"healthy": "green", "waiting": "yellow", "unknown": "yellow", "stuck": "red"}


def _parse_target(text: str) -> tuple[str, str]:
    """Return the kind and name in NAME or TYPE/NAME, as kubectl accepts and prints them."""
    type_name, _, name = text.rpartition("/")
    type_name = type_name.lower().partition(".")[0] or "pod"
    if not is_object_name(name):
        raise InputError([f"{quoted(name)} is no object's name: give POD, or TYPE/NAME"])
    for kind, resource in _KINDS.items():
        if _SHORT_NAMES.get(type_name, type_name) in (kind.lower(), resource.plural):
            return kind, name
    known = ", ".join(_KINDS).lower()
    raise InputError([f"can't explain a {quoted(type_name)}: give one of {known}"])


def _complete_target(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    prefix = incomplete[: incomplete.rfind("/") + 1]
    candidates = [] if prefix else [f"{kind.lower()}/" for kind in _KINDS]
    with suppress(InputError):
        resource = _KINDS[_parse_target(f"{prefix}any")[0]]
        candidates += [prefix + name for name in names_to_complete(context, resource)]
    return [candidate for candidate in candidates if candidate.startswith(incomplete)]


@click.command()
@click.argument("pod", required=False, shell_complete=_complete_target)
@view_flags("pods")
def explain(pod: str | None, output: str, **flags: Any) -> None:
    """Say why a pod waits or lacks its device, and what to do.

    It quotes the pod's Events, and walks from the pod to its claims, classes, slices, node, agent
    and Domain. It only reads, and names what you may not read.

    POD may also be domain/NAME, deployment/NAME, or a statefulset, daemonset, replicaset or job.
    With no POD, it finds every stuck pod and groups them by cause.

    Exit status 1: something is stuck, or the cluster could not be asked.
    """
    if pod is None:
        _explain_many(output, flags)
    elif flags["all_namespaces"] or flags["selector"]:
        raise InputError(["-A and -l choose the pods themselves: leave them out, or leave out POD"])
    else:
        _explain_one(pod, output, flags)


def _explain_one(target: str, output: str, flags: dict[str, Any]) -> None:
    from dra_driver.tools.diagnosis.explain.explanation import explain_one

    kind, name = _parse_target(target)
    explanation, unseen = read_cluster(
        flags, lambda reader, scope: explain_one(reader, kind, scope.namespace, name)
    )
    if output in DOCUMENT_FORMATS:
        steps = [asdict(step) for step in explanation.steps]
        print_document(_as_document(explanation) | {"steps": steps, "unseen": unseen}, output)
    else:
        _print_finding(explanation)
        if explanation.finding.cause.verdict == "stuck":
            click.echo(f"Cause: {explanation.finding.cause.code}")
        click.echo()
        print_table(["STEP", "FOUND"], [(step.stage, step.found) for step in explanation.steps])
        print_unseen(unseen)
    sys.exit(int(explanation.finding.cause.needs_attention))


def _explain_many(output: str, flags: dict[str, Any]) -> None:
    from dra_driver.tools.diagnosis.explain.explanation import find_stuck_pods

    found, unseen = read_cluster(flags, find_stuck_pods)
    if output in DOCUMENT_FORMATS:
        causes = [
            {"cause": cause, "pods": [_as_document(pod) for pod in pods]}
            for cause, pods in found.by_cause.items()
        ]
        counts = {
            "listed": found.listed,
            "waiting": found.waiting,
            "notExamined": found.not_examined,
        }
        print_document({"causes": causes, **counts, "unseen": unseen}, output)
    else:
        _print_groups(found, every_pod=output == "wide")
        print_unseen(unseen)
    sys.exit(1 if found.by_cause or found.not_examined else 0)


def _as_document(explanation: "Explanation") -> Json:
    finding = explanation.finding
    return {
        "kind": explanation.kind,
        "namespace": explanation.namespace,
        "name": explanation.name,
        "verdict": finding.cause.verdict,
        "cause": finding.cause.code,
        "summary": f"{explanation.headline}: {finding.text}.",
        "fix": finding.fix,
        "ruledOut": list(explanation.ruled_out),
    }


def _print_finding(explanation: "Explanation", indent: str = "") -> None:
    finding = explanation.finding
    headline = coloured(explanation.headline, _COLOURS[finding.cause.verdict])
    click.echo(f"{indent}{headline}: {printable(finding.text)}.")
    if explanation.ruled_out:
        click.echo(f"{indent}Ruled out: {printable('; '.join(explanation.ruled_out))}.")
    if finding.fix:
        click.echo(f"{indent}Fix: {printable(finding.fix)}.")


def _print_groups(found: "StuckPods", *, every_pod: bool) -> None:
    for cause, pods in found.by_cause.items():
        click.echo(f"{cause}: {counted(len(pods), 'pod')}")
        for pod in pods if every_pod else pods[:1]:
            _print_finding(pod, "  ")
        if pods[1:] and not every_pod:
            others = first_few(f"{pod.namespace}/{pod.name}" for pod in pods[1:])
            click.echo(f"  Also: {others}. The details may differ: see -o wide.")
        click.echo()
    stuck = sum(map(len, found.by_cause.values()))
    click.echo(f"{counted(found.listed, 'pod')}: {stuck} stuck, {found.waiting} waiting.")
    if found.not_examined:
        click.echo(f"{found.not_examined} more may be stuck, and were not examined: use -n or -l.")
