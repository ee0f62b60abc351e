"""`recoil sessions`: what is live, and what is kept."""

import asyncio
import os
import time

import click
import psutil

from recoil.base.paths import Paths
from recoil.cli.printable import printable
from recoil.config.location import project_folder
from recoil.daemon import control, link
from recoil.processes.table import proportional_bytes
from recoil.render.notices import counted


@click.command("sessions")
@click.option("--project", metavar="DIR", help="Only this project's. [default: every project's]")
def command(project: str | None) -> None:
    """List live and kept sessions, with their memory and when they end."""
    paths = Paths.locate()
    runtimes, all_answered = find_runtimes(paths, project)
    for runtime in runtimes:
        owner = f" ({runtime.owner})" if runtime.owner else ""
        size = _megabytes(_tree_bytes(runtime.pid))
        click.echo(
            printable(f"{runtime.project}{owner}: process {runtime.pid}, {size}, {_end(runtime)}")
        )
        for info in runtime.sessions:
            facts = [info.state, counted(info.cells, "cell"), info.python]
            if info.name in runtime.memory:
                facts.insert(2, _megabytes(runtime.memory[info.name]))
            click.echo(printable(f"  {info.name}: {', '.join(filter(None, facts))}"))
    if all_answered and not runtimes:
        click.echo("No sessions are live or kept.")


def find_runtimes(
    paths: Paths, project: str | None, *, here: bool = False
) -> tuple[list[control.RuntimeInfo], bool]:
    """Those of `project`, which may be gone, and whether all answered. The rest are named."""
    folder = os.path.realpath(os.path.expanduser(project)) if project else None
    if here and not project:
        folder = str(project_folder(paths, None))
    silent: list[str] = []
    runtimes = asyncio.run(control.list_runtimes(paths, silent=silent))
    for stem in silent:
        record = link.read_record(stem)
        who = f"Process {record['pid']}, for {record['folder']}," if record else stem + link.SOCKET
        click.echo(printable(f"{who} does not answer. Try again, or end it with kill."), err=True)
    return [each for each in runtimes if folder in (None, each.project)], not silent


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
    return sum(map(proportional_bytes, [pid, *(child.pid for child in children)]))


def _megabytes(size: int) -> str:
    return f"{size / (1 << 20):,.0f} MB"
