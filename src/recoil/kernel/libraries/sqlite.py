"""`sqlite3`: saving a database that is in memory, and closing one whose file was cut off."""

from __future__ import annotations

import os
import pickle
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .. import writers
from ..checkpoint.closing import Closed, detach, journals_kept
from ..checkpoint.objects import Instances
from ..checkpoint.open_files import OpenFile
from ..transfer.reducing import ON_A_FILE, quoted

_SQLITE_SETTINGS = ("isolation_level", "row_factory", "text_factory")
_SQLITE_PRAGMAS = ("foreign_keys", "user_version", "application_id", "recursive_triggers")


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
        if not next(connection.execute("select 'a' like 'A'"))[0]:  # This one cannot be read.
            pragmas.append("pragma case_sensitive_like = 1")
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


CUT_OFF_CLASSES = ("sqlite3.Connection", "sqlite3.Cursor")


def cut_off(instances: Instances, files: list[OpenFile]) -> Closed:
    paths = {file.name for file in files}
    for connection in instances["sqlite3.Connection"]:
        try:
            listed = sys.modules["sqlite3"].Cursor(connection).execute("pragma database_list")
            cut = {os.fsdecode(n): os.fsdecode(p) for _, n, p in listed if os.fsdecode(p) in paths}
        except Exception:  # It is closed, or another thread's.
            continue
        if not cut:
            continue
        # An unfinished query would keep the connection, and SQLite's record of its locks, alive.
        cursors = [each for each in instances["sqlite3.Cursor"] if each.connection is connection]
        writers.call_quietly(cursors, "close")
        writers.call_quietly([connection], "rollback")
        with journals_kept(cut.values()):
            if "main" in cut or not detach(connection, cut):
                writers.call_quietly([connection], "close")
        yield connection, next(iter(cut.values()))
