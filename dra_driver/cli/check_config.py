import os
import sys
from collections.abc import Mapping

import click

from dra_driver.agent.config import Config
from dra_driver.cli.flags import flags, output_flag
from dra_driver.cli.node import node_config, run_on_node
from dra_driver.cli.output import print_json
from dra_driver.kinds.registry import kind_keys
from dra_driver.model.errors import InputError
from dra_driver.tools.diagnosis.survey import start_failures


@click.command()
@click.argument("file", required=False)
@flags()
@output_flag
def check_config(file: str | None, config: str | None, output: str, **given: str | None) -> None:
    """Check a config file, and list every fault with its key path.

    It reads the agent's flags and variables too. It needs no cluster and changes nothing.
    """
    if not (file := file or config):
        raise click.UsageError("name the file to check")
    try:
        loaded = _checked(file, given)
    except InputError as error:
        if output == "text":
            raise
        print_json({"valid": False, "faults": error.faults})
        sys.exit(2)
    kinds = {
        key: kind.settings.model_dump(mode="json", by_alias=True, exclude={"enabled"})
        for key, kind in loaded.kinds.items()
    }
    if output == "json":
        agent = loaded.agent.model_dump(mode="json", by_alias=True, exclude_unset=True)
        print_json({"valid": True, "faults": [], **agent, "kinds": kinds})
    else:
        click.echo(f"{file} is valid. Kinds that are on: {', '.join(kinds) or 'none'}")


def _checked(file: str, given: Mapping[str, str | None]) -> Config:
    """Load it as the agent does. What would fail only one kind there is a fault here."""
    loaded = node_config(file, given)
    kind_keys()  # warns of installed kinds that can't be used, whatever the file names
    failures = run_on_node(start_failures(loaded, os.environ))
    faults = [f"{file}: kinds.{key}: {reason}" for key, reason in failures.items()]
    for kind in loaded.kinds.values():
        try:
            kind.settings.check(os.environ)
        except InputError as error:
            faults += error.faults
    if faults:
        raise InputError(faults)
    return loaded
