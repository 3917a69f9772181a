import click


@click.command()
def demo() -> None:
    """Show the whole job on this machine, with no cluster and no root."""
    from dra_driver.simulator.demo import run_demo

    run_demo(click.echo)
