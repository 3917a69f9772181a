import os
import signal
from functools import partial
from pathlib import Path

import click

from dra_driver.cli.flags import flags


@click.command()
@flags()
def run(config: str | None, **given: str | None) -> None:
    """Run the node agent.

    A flag beats its variable, which beats the config file. SIGHUP reloads the file.
    """
    # Before the slow imports, so that an early reload does not kill the agent.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from dra_driver.agent.config import load_config
    from dra_driver.agent.process import run_agent

    file = Path(config) if config else None
    run_agent(partial(load_config, file, given, os.environ), os.environ)
