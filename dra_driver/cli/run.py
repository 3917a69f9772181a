import os
import signal
from functools import partial
from pathlib import Path

import click

from dra_driver.cli.flags import flags
from dra_driver.cli.output import quiet_grpc


@click.command()
@flags()
def run(config: str | None, **given: str | None) -> None:
    """Run the node agent.

    A flag beats its variable, which beats the config file. SIGHUP reloads the file.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there is something to reload
    quiet_grpc()
    _import_aiohttp_without_authorities()

    from dra_driver.agent.config import load_config
    from dra_driver.agent.process import run_agent

    file = Path(config) if config else None
    run_agent(partial(load_config, file, given, os.environ), os.environ)


def _import_aiohttp_without_authorities() -> None:
    """On import it loads the system's CA bundle twice, into TLS contexts that we never use."""
    if "SSL_CERT_FILE" not in os.environ:
        os.environ["SSL_CERT_FILE"] = os.devnull
        try:
            import aiohttp  # noqa: F401
        finally:
            del os.environ["SSL_CERT_FILE"]
