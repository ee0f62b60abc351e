"""Noticing installed packages and edited modules while a session is running."""

from __future__ import annotations

import _io
import os
import sys
import time
from typing import Any

from ..hooks import bytecode, imports
from ..protocol.wire import Message
from . import sources

# The coarsest clock that a file system stamps files with.
_TIME_STEP_NS = 2_000_000_000
_PLAIN_DATA = (int, float, str, bytes, bool, type(None))


def signature(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class LoadedPackages:
    """Watches the site-packages folders for installs, upgrades and removals."""

    def __init__(self) -> None:
        folders = [entry for entry in imports.START_PATH if entry.endswith("-packages")]
        self._signatures = {folder: signature(folder) for folder in folders}
        self._entries = {folder: _listing(folder) for folder in folders}

    def take_up_changes(self) -> list[Message]:
        """Make new packages importable. Returns a notice for each loaded one that changed."""
        notices = []
        for folder, known in self._signatures.items():
            if (current := signature(folder)) != known:
                self._signatures[folder] = current
                before, after = self._entries[folder], _listing(folder)
                self._entries[folder] = after
                _make_importable(folder, after - before)
                notices += _replaced(folder, before - after, after - before)
        return notices


def _listing(folder: str) -> set[str]:
    return set(os.listdir(folder)) if os.path.isdir(folder) else set()


def _make_importable(folder: str, added: set[str]) -> None:
    for name in sorted(added):
        if name.endswith(".pth"):
            sys.modules["site"].addpackage(folder, name, None)
    for finder in sys.meta_path:
        if hasattr(finder, "invalidate_caches"):
            finder.invalidate_caches()


def _versions(entries: set[str]) -> dict[str, tuple[str, str]]:
    stems = [
        (entry.removesuffix(".dist-info"), entry) for entry in entries if ".dist-info" in entry
    ]
    return {s.partition("-")[0].lower(): (s.partition("-")[2], entry) for s, entry in stems}


def _replaced(folder: str, removed: set[str], added: set[str]) -> list[Message]:
    notices = []
    new = _versions(added)
    for name, (old_version, _) in _versions(removed).items():
        version, entry = new.get(name, (None, ""))
        modules = _top_level_names(os.path.join(folder, entry)) if entry else {name}
        if not modules.isdisjoint(sys.modules):
            notices.append(
                {"kind": "package_changed", "name": name, "loaded": old_version, "now": version}
            )
    return notices


def _top_level_names(dist_info: str) -> set[str]:
    try:
        with open(os.path.join(dist_info, "RECORD"), encoding="utf-8") as record:
            return {line.partition("/")[0].partition(".")[0] for line in record}
    except (OSError, ValueError):
        return set()


class ModuleFile:
    """The file of a loaded module. `source` is what was loaded, if that is Python source."""

    def __init__(self, path: str, *, has_source: bool) -> None:
        self.path = path
        self._signature: object = ()
        self._has_source = has_source
        self._current: Any = None
        self.loaded = self.reported = self.read()

    @property
    def source(self) -> bytes | None:
        return self.loaded if self._has_source else None

    def read(self) -> Any:
        """The file as it is now: its bytes, or else its signature. None if it is gone."""
        current = signature(self.path)
        if not self._has_source or current is None:
            return current
        if current != self._signature:
            try:
                with _io.FileIO(self.path) as file:
                    self._current = file.readall()
            except OSError:
                return None
            # A file that was written just now can change again and keep its signature.
            self._signature = current if time.time_ns() - current[0] > _TIME_STEP_NS else ()
        return self._current


class ProjectModules:
    """The project's loaded modules, and whether their files have changed since."""

    def __init__(self) -> None:
        self.loaded: dict[str, ModuleFile] = {}
        # Notices for the end of the cell.
        self.pending: list[Message] = []
        self._seen: set[str] = set()

    def watch(self) -> None:
        self._seen = set(sys.modules)
        bytecode.watch_project(self._note_source)

    def edits(self) -> dict[str, Any]:
        """By module name, what `ModuleFile.read` gives for each file that has changed."""
        if len(sys.modules) != len(self._seen):
            self._note_other_modules()
        files = [(n, f) for n, f in list(self.loaded.items()) if _file_of(n) == f.path]
        self.loaded = dict(files)
        return {name: now for name, file in files if (now := file.read()) != file.loaded}

    def accept(self, edits: dict[str, Any]) -> None:
        for name, source in edits.items():
            self.loaded[name].loaded = self.loaded[name].reported = source

    def notices(self, error: BaseException | None) -> list[Message]:
        """The notices for a cell's end.

        Edited modules are named once for each edit, and whenever they may be why a cell failed.
        """
        notices, self.pending = self.pending, []
        if not self.loaded and len(sys.modules) == len(self._seen):
            return notices
        edits = self.edits()
        is_news = any(now != self.loaded[name].reported for name, now in edits.items())
        if is_news or (edits and error is not None and _may_have_run_modules(error)):
            for name, now in edits.items():
                self.loaded[name].reported = now
            notices.append({"kind": "stale_modules", "modules": list(edits)})
        return notices

    def edited(self) -> list[Message]:
        return self.notices(None)

    def _note_source(self, name: str, path: str) -> None:
        if name not in sys.modules or _file_of(name) == path:
            self.loaded[name] = ModuleFile(path, has_source=True)

    def _note_other_modules(self) -> None:
        """Start watching the project's modules that have no source, such as extension modules."""
        names = set(sys.modules)
        for name in names - self._seen - self.loaded.keys():
            path = _file_of(name)
            is_own = isinstance(path, str) and imports.is_projects(path)
            if is_own and all(path != file.path for file in self.loaded.values()):
                self.loaded[name] = ModuleFile(path, has_source=False)
        self._seen = names


def _may_have_run_modules(error: BaseException) -> bool:
    """False if the cell did not compile, or used nothing but plain data and builtins."""
    traceback = error.__traceback__
    if traceback is None or traceback.tb_frame.f_code.co_filename not in sources.by_filename:
        return False
    frame = traceback.tb_frame
    text = sources.by_filename[frame.f_code.co_filename]
    words = "".join(c if c.isalnum() or c == "_" else " " for c in text).split()
    return "import" in words or any(type(frame.f_globals.get(w)) not in _PLAIN_DATA for w in words)


def _file_of(module: str) -> Any:
    """A loaded module's `__file__`, read without triggering a lazy import."""
    try:
        return object.__getattribute__(sys.modules[module], "__dict__").get("__file__")
    except (KeyError, AttributeError):
        return None


project = ProjectModules()
