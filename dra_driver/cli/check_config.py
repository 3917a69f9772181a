import json
import os
import sys
from pathlib import Path

import click

from dra_driver.cli.flags import output_flag
from dra_driver.model.errors import InputError


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False), envvar="DRA_CONFIG")
@output_flag
def check_config(file: Path, output: str) -> None:
    """Check a config file, and list every fault with its key path.

    It needs no cluster and changes nothing.
    """
    from dra_driver.config.loading import load_config

    try:
        config = load_config(file, {})
        for kind in config.kinds.values():
            kind.settings.check(os.environ)
    except InputError as error:
        if output == "text":
            raise
        click.echo(json.dumps({"valid": False, "faults": error.faults}, indent=2))
        sys.exit(2)
    kinds = {
        key: kind.settings.model_dump(mode="json", by_alias=True, exclude={"enabled"})
        for key, kind in config.kinds.items()
    }
    if output == "json":
        agent = config.agent.model_dump(mode="json", by_alias=True, exclude_unset=True)
        click.echo(json.dumps({"valid": True, "faults": [], **agent, "kinds": kinds}, indent=2))
    else:
        click.echo(f"{file} is valid. Kinds that are on: {', '.join(kinds) or 'none'}")
