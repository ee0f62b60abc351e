"""The `recoil` command."""

from importlib import import_module
from typing import Any

import click

from recoil import __version__
from recoil.errors import RecoilError

_COMMANDS = (
    "serve", "setup", "doctor", "run", "sessions", "stop", "ui", "changes", "revert",
    "allow", "trust", "audit", "token",
)  # fmt: skip


class _Commands(click.Group):
    """Each command is a module of this package, imported only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"recoil.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RecoilError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if isinstance(error, BrokenPipeError):
                raise
            raise click.ClickException(f"{error}. Check the path and its permissions.") from None


@click.group(cls=_Commands)
@click.version_option(__version__, prog_name="recoil")
def main() -> None:
    """Recoil: the Python runtime for AI agents."""
