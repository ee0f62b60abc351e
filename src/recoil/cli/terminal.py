"""Printing text that sandboxed code may have written."""

import click


def printable(line: str) -> str:
    """`line` with escapes for characters that could move the cursor, or hide or reorder text."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)


def say(line: str, colour: str | None = None, *, err: bool = False) -> None:
    click.secho(printable(line), fg=colour, err=err)
