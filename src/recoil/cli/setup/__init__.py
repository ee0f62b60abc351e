"""`recoil setup`: register the server with MCP clients."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from pathlib import Path

import click
import filelock

from recoil.base import atomic
from recoil.base.paths import Paths, private_folder
from recoil.cli.options import settings_options
from recoil.cli.setup.clients import clients_named
from recoil.cli.setup.dialog import Dialog
from recoil.cli.setup.wizard import Wizard
from recoil.config.files import read_file
from recoil.errors import ErrorCode, RecoilError

_INTERRUPTED = 130
# Time for a wizard that has only just taken the lock to write down who it is.
_LOCK_SECONDS = 0.5


@click.command("setup")
@click.option(
    "--client",
    "names",
    metavar="NAME",
    multiple=True,
    help="claude-code, claude-desktop, cursor, vscode, codex or gemini. Repeatable. "
    "[default: those found]",
)
@click.option(
    "--scope",
    type=click.Choice(["user", "project"]),
    default="user",
    help="Write the user's file, or the project's. [default: user]",
)
@click.option(
    "--hooks",
    is_flag=True,
    help="Also record the client's own shell commands and edits. With --remove, remove only that.",
)
@click.option("--yes", "-y", is_flag=True, help="Ask nothing, and take the defaults.")
@click.option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@click.option("--remove", is_flag=True, help="Undo what setup did.")
@click.option("--no-switch", is_flag=True, help="Leave the servers that Recoil can replace alone.")
@click.option("--no-check", is_flag=True, help="Do not start the server at the end.")
@settings_options
def command(
    given: dict[str, object],
    names: tuple[str, ...],
    scope: str,
    hooks: bool,
    yes: bool,
    dry_run: bool,
    remove: bool,
    no_switch: bool,
    no_check: bool,
) -> None:
    """Register Recoil with your MCP clients, and check that it runs a cell.

    The flags of `recoil serve` are passed on to it, and answer the questions about the sandbox.
    """
    clients = clients_named(",".join(names))
    dialog = Dialog(unattended=yes, dry_run=dry_run)
    wizard = Wizard(dialog, Paths.locate(), given)
    try:
        with nullcontext() if dry_run else _sole_wizard(wizard.folder):
            if remove:
                wizard.remove(clients, only_hooks=hooks)
            else:
                wizard.register(
                    clients,
                    in_project=scope == "project",
                    switch=not no_switch,
                    check=not no_check,
                    with_hooks=hooks,
                )
    except KeyboardInterrupt:
        dialog.warn(f"\nInterrupted. {_state(wizard)}")
        sys.exit(_INTERRUPTED)
    except RecoilError as error:
        dialog.fail(f"{error} {_state(wizard)}")
    sys.exit(1 if dialog.failed else 0)


def _state(wizard: Wizard) -> str:
    return "The changes above are complete." if wizard.writer.written else "Nothing was changed."


@contextmanager
def _sole_wizard(folder: Path) -> Iterator[None]:
    """Hold the lock that keeps two runs of setup apart. The system frees it if the holder dies."""
    lock, holder = filelock.FileLock(private_folder(folder) / "setup.lock"), folder / "holder.txt"
    try:
        held = lock.acquire(timeout=_LOCK_SECONDS)
    except filelock.Timeout:
        who = (read_file(holder) or b"it has not yet said who it is").decode(errors="replace")
        cause = f"Another recoil setup holds the lock: {who}."
        next_step = "Finish or end that one, then run this again."
        raise RecoilError(ErrorCode.LIMIT_ERROR, cause, next_step) from None
    with held:
        now = datetime.now().astimezone().isoformat(" ", "seconds")
        atomic.write_text(holder, f"pid {os.getpid()} on host {socket.gethostname()}, since {now}")
        yield
