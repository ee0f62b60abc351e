"""The help of `recoil hook`. With an event on stdin, `__main__.py` runs it before click loads."""

import click

from recoil.hooks.events import DEFAULT_CLIENT, DIALECTS


@click.command("hook")
@click.option(
    "--client",
    type=click.Choice(list(DIALECTS)),
    default=DEFAULT_CLIENT,
    show_default=True,
    help="Whose event it is.",
)
def command(client: str) -> None:
    """Record what a client's own shell and editing tools do to the project.

    The hooks that `recoil setup --hooks` writes run this, with an event as JSON on stdin. It never
    blocks or changes a call, and its exit status is always 0.
    """
    raise click.UsageError(f"This reads an event of {client} on stdin, and not from a terminal.")
