"""`recoil audit`: read and filter the audit log."""

import json
import sys
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import click

from recoil.audit.search import AuditSearch, Entry, parse_time
from recoil.base.paths import Paths
from recoil.cli.terminal import printable

_COLUMNS = {"timestamp": 24, "eventType": 13, "status": 8, "tool": 12, "session": 12}
_LEFT_TO_JSON = {*_COLUMNS, "version", "correlationId", "codeHash"}


@click.command("audit")
@click.option("--since", metavar="TIME", help="From an age (30m, 2h, 7d) or a UTC date or time.")
@click.option("--until", metavar="TIME", help="Before this time.")
@click.option("--status", multiple=True, help="success, failure, timeout, rejected, or an outcome.")
@click.option("--event", "--event-type", multiple=True, help="Such as tool_call or shutdown.")
@click.option("--tool", multiple=True, help="A tool of Recoil or of an upstream server.")
@click.option("--session", multiple=True, help="A session's name.")
@click.option("--owner", multiple=True, help="A token's name.")
@click.option("--correlation-id", multiple=True, help="All that one call caused.")
@click.option("-n", "--limit", type=click.IntRange(1), help="Only the last N matches.")
@click.option(
    "--json/--table",
    "as_json",
    default=None,
    help="JSON lines, or a table. [default: a table in a terminal]",
)
@click.option(
    "--file",
    type=click.Path(exists=True, path_type=Path),
    help="Read this log, or folder of daily logs, instead.",
)
def command(
    since: str | None,
    until: str | None,
    event: tuple[str, ...],
    correlation_id: tuple[str, ...],
    limit: int | None,
    as_json: bool | None,
    file: Path | None,
    **patterns: tuple[str, ...],
) -> None:
    """Read and filter the audit log, oldest entry first.

    A filter takes * as a wildcard. Repeat it to accept several values.
    """
    search = AuditSearch(
        {**patterns, "eventType": event, "correlationId": correlation_id},
        since=parse_time(since) if since else None,
        until=parse_time(until) if until else None,
    )
    place = file or Paths.locate().audit
    entries: Iterable[Entry] = search.entries(place)
    if limit:
        entries = deque(entries, maxlen=limit)
    as_table = sys.stdout.isatty() if as_json is None else not as_json
    found = False
    for entry in entries:
        found = True
        click.echo(_row(entry) if as_table else json.dumps(entry, separators=(",", ":")))
    if not found:
        click.echo(f"No entries match in {place}.", err=True)
    if search.damaged_lines:
        click.echo(f"Lines skipped as damaged: {search.damaged_lines}.", err=True)


def _row(entry: Entry) -> str:
    cells = [str(entry.get(key) or "-").ljust(width) for key, width in _COLUMNS.items()]
    details = [
        f"{key}={value}"
        for key, value in entry.items()
        if key not in _LEFT_TO_JSON and value is not None
    ]
    return printable("  ".join([*cells, " ".join(details)]).rstrip())
