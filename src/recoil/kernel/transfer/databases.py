"""Reducers for connections to databases in memory, whose contents travel with them."""

from __future__ import annotations

import os
import pickle
import sys
import time
from typing import Any

_ON_A_FILE = "it is, or holds, a connection to a file"
_SQLITE_SETTINGS = ("isolation_level", "row_factory", "text_factory")
_SQLITE_PRAGMAS = ("foreign_keys", "user_version", "application_id")
_DUCKDB_DATABASES = """select database_name, path, database_name = current_database()
from duckdb_databases() where not internal"""
_DUCKDB_TEMPORARY = """select table_name, table_type != 'VIEW'
from information_schema.tables where table_catalog = 'temp'"""


def reduce_sqlite(pickler: Any, connection: Any) -> Any:
    settings = {name: getattr(connection, name) for name in _SQLITE_SETTINGS}
    connection.row_factory, connection.text_factory = None, str
    try:
        (_, _, path), *others = connection.execute("pragma database_list")
        if path:
            raise pickle.PicklingError(_ON_A_FILE)
        script = list(connection.iterdump())
        script += [
            f"pragma {p} = {next(connection.execute(f'pragma {p}'))[0]};" for p in _SQLITE_PRAGMAS
        ]
        for _, name, _ in others:
            if connection.execute(f"select 1 from {_quoted(name)}.sqlite_master").fetchall():
                pickler.omitted.add(f"its database {name}")
    finally:
        connection.row_factory = settings["row_factory"]
        connection.text_factory = settings["text_factory"]
    if connection.in_transaction:
        pickler.omitted.add("its transaction, which is now committed")
    return _connect_sqlite, (type(connection), "\n".join(script), settings)


def _connect_sqlite(kind: Any, script: str, settings: dict[str, Any]) -> Any:
    connection = kind(":memory:")
    connection.executescript(script)
    for name, value in settings.items():
        setattr(connection, name, value)
    return connection


def reduce_duckdb(pickler: Any, connection: Any) -> Any:
    """Each variable is pickled twice, and exported once."""
    exported = pickler.cache.setdefault("duckdb", {})
    if id(connection) not in exported:
        from concurrent.futures import ThreadPoolExecutor, wait

        with ThreadPoolExecutor(1) as pool:
            export = pool.submit(_export_duckdb, connection, [e[0] for e in exported.values()])
            worked = time.process_time()
            while not wait([export], 1).done:
                if (now := time.process_time()) > worked + 0.01:
                    pickler.alive()
                worked = now
        exported[id(connection)] = (connection, *export.result())
    _, reduced, omitted = exported[id(connection)]
    pickler.omitted.update(omitted)
    return reduced


def _export_duckdb(connection: Any, earlier: list[Any]) -> tuple[Any, list[str]]:
    default = sys.modules["duckdb"].default_connection()
    listed = connection.execute(_DUCKDB_DATABASES).fetchall()
    if any(path and is_current for _, path, is_current in listed):
        raise pickle.PicklingError(_ON_A_FILE)
    current = next(name for name, _, is_current in listed if is_current)
    omitted = [f"its attached file {path}" for _, path, _ in listed if path]
    temporary = connection.execute(_DUCKDB_TEMPORARY).fetchall()
    omitted += [f"its temporary view {name}" for name, is_table in temporary if not is_table]
    if len({connection.execute("select txid_current()").fetchall()[0] for _ in range(2)}) == 1:
        omitted.append("what its open transaction did")
        temporary = []
    candidates = [each for each in (default, *earlier) if each is not connection]
    parent = None if connection is default else _sharing_databases(connection, candidates)
    databases = {}
    with connection.cursor() as cursor:
        for name in [name for name, path, _ in listed if not (path or parent)]:
            databases[name] = _snapshot(
                cursor, [f"copy from database {_quoted(name)} to snapshot_"]
            )
    tables = [_quoted(name) for name, is_table in temporary if is_table]
    copies = [f"create table snapshot_.{name} as from temp.{name}" for name in tables]
    steps = [
        (data, f"attach if not exists ':memory:' as {name}; copy from database snapshot_ to {name}")
        for name, data in zip(map(_quoted, databases), databases.values())
    ]
    if tables:
        loads = [f"create or replace temp table {name} as from snapshot_.{name}" for name in tables]
        steps.append((_snapshot(connection, copies), ";".join(loads)))
    return (_connect_duckdb, (parent, connection is default, steps, _quoted(current))), omitted


def _sharing_databases(connection: Any, others: list[Any]) -> Any:
    """The first of `others` that sees what `connection` attaches, as a cursor of it would."""
    with connection.cursor() as marker:
        marker.execute("attach ':memory:' as marker_")
        try:
            query = "from duckdb_databases() where database_name = 'marker_'"
            return next((each for each in others if each.cursor().execute(query).fetchall()), None)
        finally:
            marker.execute("detach marker_")


def _snapshot(connection: Any, statements: list[str]) -> bytes:
    """The file of a new database, `snapshot_`, that `statements` fill."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "snapshot")
        connection.execute("attach '{}' as snapshot_".format(path.replace("'", "''")))
        try:
            connection.execute(";".join(statements))
        finally:
            connection.execute("detach snapshot_")
        with open(path, "rb") as file:
            return file.read()


def _connect_duckdb(parent: Any, is_default: bool, steps: list[Any], current: str) -> Any:
    import tempfile

    duckdb = __import__("duckdb")

    if is_default:
        connection = duckdb.default_connection()
    else:
        connection = parent.cursor() if parent else duckdb.connect()
    # As with variables, those of the save replace those of the same names.
    clashes = """select format('drop {} "{}"."{}"."{}"', if(b.table_type = 'VIEW', 'view', 'table'),
    b.table_catalog, table_schema, table_name) from information_schema.tables a
    join information_schema.tables b using (table_schema, table_name)
    where a.table_catalog = 'snapshot_' and b.table_catalog = 'memory'"""
    for data, statements in steps:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "snapshot")
            with open(path, "wb") as file:
                file.write(data)
            connection.execute("attach '{}' as snapshot_".format(path.replace("'", "''")))
            try:
                replaces = is_default and statements.endswith('to "memory"')
                for (drop,) in connection.execute(clashes).fetchall() if replaces else ():
                    connection.execute(drop)
                connection.execute(statements)
            finally:
                connection.execute("detach snapshot_")
    connection.execute(f"use {current}")
    return connection


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
