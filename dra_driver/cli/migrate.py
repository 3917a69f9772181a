import sys
from collections.abc import Sequence

import click

from dra_driver.cli.flags import output_flag
from dra_driver.cli.output import as_document, coloured, print_json, printable
from dra_driver.tools.migration.conversion import convert
from dra_driver.tools.migration.manifests import STANDARD_INPUT, ManifestFile, read_files
from dra_driver.tools.migration.notes import Notes
from dra_driver.tools.migration.workloads import Rewritten, as_one_stream, rewrite_files, save
from dra_driver.tools.migration.yaml_text import dump_block_yaml

_Output = tuple[dict[str, object], bytes]  # for `-o json`, and for people

_COLOURS = {"error": "red", "warning": "yellow", "note": None}


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--by-label",
    is_flag=True,
    help="Serve a plugin's resources only on nodes that a label hands over, one by one.",
)
@click.option("--workloads", is_flag=True, help="Rewrite workloads to use claims instead.")
@click.option(
    "--resource",
    "resources",
    multiple=True,
    metavar="NAME[=CLASS]",
    help="Move only this classic resource, to this DeviceClass if one is given. Repeatable.",
)
@click.option(
    "--api-version",
    type=click.Choice(["v1", "v1beta2", "v1beta1"], case_sensitive=False),
    help="The cluster's version of resource.k8s.io. Default: that in the input, or else v1.",
)
@click.option(
    "--threads-per-core",
    type=click.IntRange(1, 8),
    metavar="N",
    help="For Nitro CPUs. Default: 2, or 1 where the pod selects arm64.",
)
@click.option("-i", "--in-place", is_flag=True, help="Write the workloads back to their files.")
@output_flag
def migrate(
    files: Sequence[str],
    by_label: bool,
    workloads: bool,
    resources: Sequence[str],
    api_version: str | None,
    threads_per_core: int | None,
    in_place: bool,
    output: str,
) -> None:
    """Turn device plugins' DaemonSets into chart values, or classic limits into claims.

    It reads manifests, in YAML or JSON, from the files or standard input, and never contacts a
    cluster. What it can't carry over is listed on standard error. The status is 1 if the result
    falls short of the input.

    \b
      kubectl get daemonsets,configmaps -n kube-system -o yaml | dra-driver migrate >values.yaml
      dra-driver migrate --workloads --in-place deploy/*.yaml
    """

    if not workloads and (resources or api_version or threads_per_core or in_place):
        raise click.UsageError(
            "--resource, --api-version, --threads-per-core and --in-place need --workloads"
        )
    if workloads and by_label:
        raise click.UsageError("--by-label is for a plugin's values: leave out --workloads")
    if not files and sys.stdin.isatty():
        raise click.UsageError("name a file of manifests, or pipe them in")
    files = files or [STANDARD_INPUT]
    if in_place and STANDARD_INPUT in files:
        raise click.UsageError("--in-place needs files, not standard input")

    notes = Notes()
    read = read_files(files, notes)
    if workloads:
        results = rewrite_files(read, notes, resources, api_version, threads_per_core)
        document, text = _workloads(results, in_place)
    else:
        document, text = _values(read, notes, by_label)
    listed = notes.errors_first()
    if output == "json":
        print_json(document | {"notes": as_document(listed)})
    else:
        sys.stdout.buffer.write(text)
        sys.stdout.flush()
        for note in listed:
            words = printable(": ".join(filter(None, [note.about, note.message])))
            click.echo(f"{coloured(note.level, _COLOURS[note.level])}: {words}", err=True)
    sys.exit(1 if any(note.level == "error" for note in listed) else 0)


def _values(files: Sequence[ManifestFile], notes: Notes, by_label: bool) -> _Output:

    manifests = [manifest for file in files for manifest in file.manifests]
    result = convert(manifests, notes, by_label=by_label)
    lines = []
    for found in result.plugins:
        lines.append(f"In place of the {found.plugin} plugin of {found.daemon_set}.")
        if found.label:
            lines.append(f"  Served on nodes with the label {found.label}=agent.")
        if found.patch:
            lines += ["  To keep the plugin off nodes that have the label:", f"    {found.patch}"]
    header = "".join(f"# {printable(line)}\n" for line in lines)
    text = header + dump_block_yaml(result.values) if result.values else ""
    return {"values": result.values, "plugins": as_document(result.plugins)}, text.encode()


def _workloads(results: Sequence[Rewritten], in_place: bool) -> _Output:
    files = [
        {
            "file": it.file.name,
            "workloads": it.workloads,
            "templates": it.templates,
            "text": it.text,
        }
        for it in results
    ]
    if not in_place:
        return {"files": files}, as_one_stream(results)
    changed = [rewritten for rewritten in results if rewritten.workloads]
    save(changed)
    lines = (printable(f"{it.file.name}: {', '.join(it.workloads)}") for it in changed)
    return {"files": files}, "".join(f"{line}\n" for line in lines).encode()
