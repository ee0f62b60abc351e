"""The `recoil` command."""

from pkgutil import resolve_name
from typing import Any

import click

from recoil import __version__
from recoil.errors import RecoilError

# Where each command is in this package. It is imported only when it is used.
_COMMANDS = {
    "serve": "serve:command",
    "setup": "setup:command",
    "doctor": "doctor:command",
    "run": "serve:run",
    "sessions": "sessions:command",
    "stop": "sessions:stop",
    "ui": "ui:command",
    "changes": "changes:command",
    "revert": "changes:revert",
    "hook": "hook:command",
    "allow": "allow:command",
    "trust": "trust:command",
    "audit": "audit:command",
    "token": "token:command",
}


class _Commands(click.Group):
    """The command group. It imports a command's module only when that command is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = resolve_name(f"recoil.cli.{_COMMANDS[cmd_name]}")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RecoilError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(f"{error}. Check the path and its permissions.") from None


@click.group(cls=_Commands)
@click.version_option(__version__, prog_name="recoil")
def main() -> None:
    """Recoil: the Python runtime for AI agents."""
