"""`sqlite3`: a database in memory travels with its connection."""

from __future__ import annotations

import pickle
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..transfer.reducing import ON_A_FILE, quoted

_SQLITE_SETTINGS = ("isolation_level", "row_factory", "text_factory")
_SQLITE_PRAGMAS = ("foreign_keys", "user_version", "application_id")


def _reduce_connection(pickler: Any, connection: Any) -> Any:
    settings = {name: getattr(connection, name) for name in _SQLITE_SETTINGS}
    connection.row_factory, connection.text_factory = None, str
    try:
        (_, _, path), *others = connection.execute("pragma database_list")
        if path:
            raise pickle.PicklingError(ON_A_FILE)
        data = _sqlite_file(connection, pickler.omitted)
        pragmas = [
            f"pragma {p} = {next(connection.execute(f'pragma {p}'))[0]}" for p in _SQLITE_PRAGMAS
        ]
        for _, name, _ in others:
            if connection.execute(f"select 1 from {quoted(name)}.sqlite_master").fetchall():
                pickler.omitted.add(f"its database {name}")
    finally:
        connection.row_factory = settings["row_factory"]
        connection.text_factory = settings["text_factory"]
    if connection.in_transaction:
        pickler.omitted.add("its transaction, which is now committed")
    return _connect_sqlite, (type(connection), data, ";".join(pragmas), settings)


def _sqlite_file(connection: Any, omitted: set[str]) -> bytes:
    """The database page by page, since a dump as SQL changes row ids and cuts text at a NUL."""
    import sqlite3

    if not next(connection.execute("pragma page_count"))[0]:
        return b""
    if connection.in_transaction and hasattr(connection, "serialize"):
        connection.execute("savepoint flush_")  # A full-text index writes out what it has pending.
        connection.execute("release flush_")
        return bytes(connection.serialize())
    with TemporaryDirectory() as folder:
        with closing(sqlite3.connect(path := Path(folder, "copy"))) as copy:
            if connection.in_transaction:  # A backup would wait for it to end.
                copy.executescript("\n".join(connection.iterdump()))
                omitted.add("its implicit row ids and any text after a NUL")
            else:
                connection.backup(copy)
        return path.read_bytes()


def _connect_sqlite(kind: Any, data: bytes, pragmas: str, settings: dict[str, Any]) -> Any:
    import sqlite3

    connection = kind(":memory:")
    with TemporaryDirectory() as folder:
        (path := Path(folder, "copy")).write_bytes(data)
        with closing(sqlite3.connect(path)) as copy:
            copy.backup(connection)
    connection.executescript(pragmas)
    for name, value in settings.items():
        setattr(connection, name, value)
    return connection


REDUCERS = {"sqlite3.Connection": _reduce_connection}
