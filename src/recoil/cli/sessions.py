"""`recoil sessions` and `recoil stop`: listing what is live or kept, and ending it."""

import asyncio
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import click
import psutil

from recoil.base.paths import Paths
from recoil.base.text import counted
from recoil.cli.options import project_option
from recoil.cli.terminal import say
from recoil.config.location import project_folder
from recoil.daemon import control, link
from recoil.errors import RecoilError
from recoil.model.notices import kept as kept_notices
from recoil.processes.table import memory_share
from recoil.render.notices import word, worded_with
from recoil.render.notices.kept import SHELL_WORDING

_EXIT_SECONDS = 10


@click.command("sessions")
@click.option("--project", metavar="DIR", help="Only this project's. [default: every project's]")
def command(project: str | None) -> None:
    """List live and kept sessions, with their memory and when they end."""
    runtimes, all_answered = _find_runtimes(project)
    for runtime in runtimes:
        owner = f" ({runtime.owner})" if runtime.owner else ""
        size = _megabytes(_tree_bytes(runtime.pid))
        say(f"{runtime.project}{owner}: process {runtime.pid}, {size}, {_end(runtime)}")
        for info in runtime.sessions:
            memory = _megabytes(info.memory) if info.memory else None
            facts = [info.state, counted(info.cells, "cell"), memory, info.python]
            say(f"  {info.name}: {', '.join(filter(None, facts))}")
    if all_answered and not runtimes:
        click.echo("No sessions are live or kept.")


@click.command("stop")
@project_option
@click.option("--all", "everything", is_flag=True, help="Those of every project.")
def stop(project: str | None, everything: bool) -> None:
    """End this project's kept sessions, after saving their variables.

    Sessions that an MCP client is using are left alone.
    """
    chosen = None if everything else project or project_folder(Paths.locate(), None)
    runtimes, all_answered = _find_runtimes(chosen)
    if all_answered and not runtimes:
        click.echo("No sessions are kept." if everything else "This project keeps no sessions.")
    with worded_with(SHELL_WORDING):
        failures = [runtime for runtime in runtimes if not _stop(runtime)]
    sys.exit(0 if all_answered and not failures else 1)


def _stop(runtime: control.RuntimeInfo) -> bool:
    """End one kept runtime, and print its saves. Returns False if variables were lost."""
    try:
        saves = asyncio.run(control.stop(runtime))
    except RecoilError:  # It has ended by itself, or was killed. Its record tells which.
        record = link.read_record(runtime.socket)
        if record and "ended" not in record:
            say(f"{runtime.project}: {word(kept_notices.kept_lost(sessions=record['sessions']))}")
            return False
        saves = record.get("saves", {})
    if saves is None:
        say(f"{runtime.project}: in use by a client, so left running.")
        return True
    _wait_for_exit(runtime.pid)
    say(f"{runtime.project}: stopped.")
    for session, save in saves.items():
        say(f"  {word(kept_notices.kept_save(session=session, **save))}")
    return not any("failure" in save for save in saves.values())


def _find_runtimes(project: str | Path | None) -> tuple[list[control.RuntimeInfo], bool]:
    """The runtimes of `project`, and whether every runtime answered. Silent ones are printed."""
    folder = Path(os.path.realpath(os.path.expanduser(project))) if project else None
    silent: list[str] = []
    runtimes = asyncio.run(control.list_runtimes(Paths.locate(), folder, silent))
    for stem in silent:
        record = link.read_record(stem)
        who = f"Process {record['pid']}, for {record['folder']}," if record else stem + link.SOCKET
        say(f"{who} does not answer. Try again, or end it with kill.", err=True)
    return runtimes, not silent


def _end(runtime: control.RuntimeInfo) -> str:
    if runtime.ends is None:
        return "in use"
    minutes = counted(max(1, round((runtime.ends - time.time()) / 60)), "minute")
    return f"kept until {time.strftime('%a %H:%M', time.localtime(runtime.ends))}, in {minutes}"


def _tree_bytes(pid: int) -> int:
    try:
        children = psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return 0
    return sum(memory_share(each).proportional for each in [pid, *(c.pid for c in children)])


def _megabytes(size: int) -> str:
    return f"{size / (1 << 20):,.0f} MB"


def _wait_for_exit(pid: int) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    with suppress(psutil.Error):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.01)
