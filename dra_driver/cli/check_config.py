import os
import sys
from pathlib import Path

import click

from dra_driver.cli.flags import flags, output_flag
from dra_driver.cli.output import print_json
from dra_driver.model.errors import InputError


@click.command()
@click.argument("file", required=False)
@flags("config")
@output_flag
def check_config(file: str | None, config: str | None, output: str) -> None:
    """Check a config file, and list every fault with its key path.

    It needs no cluster and changes nothing.
    """
    from dra_driver.agent.config.conflicts import name_conflicts
    from dra_driver.agent.config.loading import load_config
    from dra_driver.kinds.registry import kind_keys

    if not (file := file or config):
        raise click.UsageError("name the file to check")
    kind_keys()  # warns of installed kinds that can't be used, whatever the file names
    try:
        loaded = load_config(Path(file), {})
        for kind in loaded.kinds.values():
            kind.settings.check(os.environ)
        if conflicts := name_conflicts(loaded.kinds):
            raise InputError(f"{file}: {conflict}" for conflict in conflicts)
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
