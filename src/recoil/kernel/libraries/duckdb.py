"""DuckDB: saving a database that is in memory, and closing one whose file was cut off."""

from __future__ import annotations

import os
import pickle
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .. import writers
from ..checkpoint.closing import Closed, detach, journals_kept
from ..checkpoint.objects import Instances
from ..checkpoint.open_files import OpenFile
from ..transfer.reducing import ON_A_FILE, quoted

_DUCKDB_DATABASES = """select database_name, path, database_name = current_database()
from duckdb_databases() where not internal"""
# `use` sets the first two, and the last would forbid the settings that follow it.
_LEFT_OUT_SETTINGS = ("schema", "search_path", "lock_configuration")
_DUCKDB_IMPORT = "attach if not exists ':memory:' as {0}; copy from database snapshot_ to {0}"
_DUCKDB_TEMPORARY = """select table_name, table_type != 'VIEW'
from information_schema.tables where table_catalog = 'temp'"""


def settings() -> dict[str, Any]:
    return {"duckdb's default database": sys.modules["duckdb"].default_connection()}


def _reduce_connection(pickler: Any, connection: Any) -> Any:
    """The export is kept, since each variable is pickled twice: on trial, and for the file."""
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
        raise pickle.PicklingError(ON_A_FILE)
    current = next(name for name, _, is_current in listed if is_current)
    omitted = [f"its attached file {path}" for _, path, _ in listed if path]
    temporary = connection.execute(_DUCKDB_TEMPORARY).fetchall()
    omitted += [f"its temporary view {name}" for name, is_table in temporary if not is_table]
    if len({connection.execute("select txid_current()").fetchall()[0] for _ in range(2)}) == 1:
        omitted.append("what its open transaction did")
        temporary = []
    candidates = [each for each in (default, *earlier) if each is not connection]
    parent = None if connection is default else _sharing_databases(connection, candidates)
    steps = []
    with connection.cursor() as cursor:
        for name in [quoted(name) for name, path, _ in listed if not (path or parent)]:
            data = _snapshot(cursor, [f"copy from database {name} to snapshot_"])
            steps.append((data, _DUCKDB_IMPORT.format(name)))
    tables = [quoted(name) for name, is_table in temporary if is_table]
    copies = [f"create table snapshot_.{name} as from temp.{name}" for name in tables]
    if tables:
        loads = [f"create or replace temp table {name} as from snapshot_.{name}" for name in tables]
        steps.append((_snapshot(connection, copies), ";".join(loads)))
    commands = [f"use {quoted(current)}", *_changed_settings(connection, omitted)]
    return (_connect_duckdb, (parent, connection is default, steps, ";".join(commands))), omitted


def _changed_settings(connection: Any, omitted: list[str]) -> list[str]:
    """The statements that give a new connection these settings, such as the order of NULLs."""
    query = "select name, value from duckdb_settings() where value is not null"
    commands = []
    with sys.modules["duckdb"].connect() as fresh:
        defaults = dict(fresh.execute(query).fetchall())
        for name, value in connection.execute(query).fetchall():
            if name in _LEFT_OUT_SETTINGS or value == defaults.get(name, value):
                continue
            command = "set {} = '{}'".format(name, value.replace("'", "''"))
            try:
                fresh.execute(command)
                commands.append(command)
            except Exception:
                omitted.append(f"its setting {name}")
    return commands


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
    with TemporaryDirectory() as folder:
        _attach(connection, path := Path(folder, "snapshot"))
        try:
            connection.execute(";".join(statements))
        finally:
            connection.execute("detach snapshot_")
        return path.read_bytes()


def _attach(connection: Any, path: Path) -> None:
    connection.execute("attach '{}' as snapshot_".format(str(path).replace("'", "''")))


def _connect_duckdb(parent: Any, is_default: bool, steps: list[Any], setup: str) -> Any:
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
        with TemporaryDirectory() as folder:
            (path := Path(folder, "snapshot")).write_bytes(data)
            _attach(connection, path)
            try:
                replaces = is_default and statements.endswith('to "memory"')
                for (drop,) in connection.execute(clashes).fetchall() if replaces else ():
                    connection.execute(drop)
                connection.execute(statements)
            finally:
                connection.execute("detach snapshot_")
    connection.execute(setup)
    return connection


REDUCERS = {
    "_duckdb.DuckDBPyConnection": _reduce_connection,
    "duckdb.DuckDBPyConnection": _reduce_connection,
}


CUT_OFF_CLASSES = ("duckdb.DuckDBPyConnection",)


def cut_off(instances: Instances, files: list[OpenFile]) -> Closed:
    paths = {file.name for file in files}
    connections = instances["duckdb.DuckDBPyConnection"]
    if any(file.locks for file in files):
        connections.append(sys.modules["duckdb"].default_connection())
    # Closing one closes its cursors, so all are asked first.
    for connection, (cut, is_default) in [(each, _ask_duckdb(each, paths)) for each in connections]:
        if cut:
            with journals_kept(cut.values()):
                writers.call_quietly([connection], "rollback")
                if is_default or not detach(connection, cut):
                    writers.call_quietly([connection], "close")
            yield connection, next(iter(cut.values()))


def _ask_duckdb(connection: Any, paths: set[str]) -> tuple[dict[str, str], bool]:
    """The connection's databases among `paths`, and whether its default one is among them."""
    query = "select database_name, path, database_name = current_database() from duckdb_databases()"
    try:
        with connection.cursor() as cursor:
            rows = [row for row in cursor.execute(query).fetchall() if row[1]]
            cut = {name: real for name, p, _ in rows if (real := os.path.realpath(p)) in paths}
            if cut:  # They are about to be closed.
                cursor.execute("pragma disable_checkpoint_on_shutdown")
    except Exception:  # It is closed.
        return {}, False
    return cut, any(is_default and name in cut for name, _, is_default in rows)
