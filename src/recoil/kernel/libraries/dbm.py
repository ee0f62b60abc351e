"""The `dbm` databases, and so `shelve`."""

from __future__ import annotations

import _weakref
import os
import pickle
from collections.abc import Container
from typing import Any

from .. import writers
from ..checkpoint.closing import Closed
from ..checkpoint.objects import Instances
from ..checkpoint.open_files import CHANGED, IN_FORK, OpenFile


def _refuse_index(pickler: Any, database: Any) -> Any:
    """dbm.dumb's index would be written over that of the file."""
    raise pickle.PicklingError("it is, or holds, an open file")


REDUCERS = {"dbm._Database": _refuse_index}


# dbm.dumb keeps no file open: each database, weakly, with its stamps at the end of the last cell.
_dumb_databases: dict[int, tuple[Any, object]] = {}
# The path of each dbm.gnu and dbm.ndbm object by its id, since they do not tell it.
_paths: dict[int, str] = {}
CUT_OFF_CLASSES = ("_gdbm.gdbm", "_dbm.dbm")


def track_dumb_databases(dumb: Any) -> None:
    original = dumb._Database.__init__

    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        _dumb_databases[id(self)] = (_weakref.ref(self), None)

    dumb._Database.__init__ = __init__


def track_paths(dbm: Any) -> None:
    original = dbm.open

    def open(path: Any, *arguments: Any) -> Any:
        database = original(path, *arguments)
        _paths[id(database)] = os.path.realpath(os.fsdecode(path))
        return database

    dbm.open = open


def _dumb_stamp(database: Any) -> object:
    return writers.stamp(database._datfile), writers.stamp(database._dirfile)


class _Syncer:
    """Writes a dbm.dumb database's index if it has changed, and notes the state of its files."""

    def __init__(self, database: Any) -> None:
        self._database = database

    def sync(self) -> None:
        database = self._database
        try:
            if getattr(database, "_modified", False):
                database.sync()
                database._modified = False
        finally:
            _dumb_databases[id(database)] = _weakref.ref(database), _dumb_stamp(database)


def flush(fds: Container[int]) -> list[tuple[Any, str]]:
    alive = [each for reference, _ in _dumb_databases.values() if (each := reference()) is not None]
    _dumb_databases.clear()
    return [(_Syncer(each), "sync") for each in alive]


def note_reverted(paths: Container[str]) -> None:
    """Mark the dbm.dumb databases among `paths` as changed, so that they are cut off."""
    for key, (reference, _) in list(_dumb_databases.items()):
        if (database := reference()) is not None:
            names = (database._datfile, database._dirfile)
            is_reverted = any(os.path.realpath(os.fsdecode(name)) in paths for name in names)
            _dumb_databases[key] = reference, None if is_reverted else _dumb_stamp(database)


def cut_off(instances: Instances, files: list[OpenFile]) -> Closed:
    for database in instances["_gdbm.gdbm"] + instances["_dbm.dbm"]:
        path = _paths.get(id(database))
        for file in files:
            if path in (file.name, os.path.splitext(file.name)[0]):
                database.close()
                yield database, file.name


def cut_off_by_path(reasons: dict[str, str], *, is_fork: bool) -> Closed:
    for reference, stamp in _dumb_databases.values():
        database = reference()
        if database is None or database._index is None or database._readonly:
            continue
        if is_fork or stamp != _dumb_stamp(database):
            database._index = None  # It then counts as closed, and writes no index.
            path = os.fsdecode(database._datfile)
            reasons[path] = IN_FORK if is_fork else CHANGED
            yield database, path
