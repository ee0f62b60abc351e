"""Editing TOML one key at a time, with every comment left where it is."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.container import OutOfOrderTableProxy
from tomlkit.items import InlineTable, Table

from recoil.base.safe_files import load_toml

load = load_toml


def render(keys: Sequence[str], value: object) -> str:
    for key in reversed(keys[1:]):
        value = {key: value}
    return tomlkit.dumps({keys[0]: value})


def put(text: str, keys: Sequence[str], value: object) -> str:
    if isinstance(value, dict):
        # tomlkit would put a new table between the next one and the comment above that.
        gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
        appended = text + gap + render(keys, value)
        with suppress(ValueError):  # Its parent is an inline table, which is closed to headings.
            load(appended)
            return appended
        inline = tomlkit.inline_table()
        inline.update(value)
        value = inline
    document, holder = _open(text, keys)
    if not _edit_list(holder.get(keys[-1]), value):
        holder[keys[-1]] = value
    return tomlkit.dumps(document)


def delete(text: str, keys: Sequence[str]) -> str:
    # To tomlkit, the comment above the next table is the end of this one. So the table is only
    # emptied, and its headings are then taken out of the text.
    document, holder = _open(text, keys)
    _empty(holder, keys[-1])
    kept: list[str] = []
    for line in re.split(r"(?<=\n)", tomlkit.dumps(document)):
        if not _is_heading(line, keys):
            kept.append(line)
        elif kept and not kept[-1].strip():
            kept.pop()
    return "".join(kept)


def _open(text: str, keys: Sequence[str]) -> tuple[tomlkit.TOMLDocument, Any]:
    """The document, and the table that holds the last of `keys`."""
    document = tomlkit.parse(text)
    if tomlkit.dumps(document) != text:
        raise ValueError("an edit would reorder its tables")
    holder: Any = document
    for key in keys[:-1]:
        holder = holder[key]
    return document, holder


def _edit_list(present: object, wanted: object) -> bool:
    """Edit a list in place, keeping its items' comments. Returns False if that needs reordering."""
    if not (isinstance(present, list) and isinstance(wanted, list)):
        return False
    for gone in [item for item in present if item not in wanted]:
        present.remove(gone)
    present.extend(wanted[len(present) :])
    return present == wanted


def _empty(holder: Any, key: str) -> None:
    item = holder[key]
    if isinstance(item, Table | OutOfOrderTableProxy) and not isinstance(holder, InlineTable):
        for inner in list(item):
            _empty(item, inner)
    else:
        del holder[key]


def _is_heading(line: str, keys: Sequence[str]) -> bool:
    """Whether `line` opens the table at `keys`, or one inside it."""
    if not line.lstrip().startswith("["):
        return False
    try:
        table = load(line)
        for key in keys:
            table = table[key]
    except (ValueError, KeyError, TypeError):
        return False
    return True
