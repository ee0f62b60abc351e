"""Keeping a live session in step with installs and edits."""

from __future__ import annotations

import os
import sys

from ..hooks import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RESTART = 'session(action="restart")'


def signature(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class Packages:
    def __init__(self) -> None:
        folders = [entry for entry in imports.START_PATH if entry.endswith("-packages")]
        self._signatures = {folder: signature(folder) for folder in folders}
        self._entries = {folder: _listing(folder) for folder in folders}

    def take_up_changes(self) -> list[str]:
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


def _replaced(folder: str, removed: set[str], added: set[str]) -> list[str]:
    notices = []
    new = _versions(added)
    for name, (old_version, _) in _versions(removed).items():
        if name in new:
            version, entry = new[name]
            change, modules = f"is now {version}", _top_level_names(os.path.join(folder, entry))
        else:
            change, modules = "was uninstalled", {name}
        if not modules.isdisjoint(sys.modules):
            notices.append(
                f"{name} {change}, but this session has {old_version} loaded. "
                f"Call {_RESTART} to take up the change."
            )
    return notices


def _top_level_names(dist_info: str) -> set[str]:
    try:
        with open(os.path.join(dist_info, "RECORD"), encoding="utf-8") as record:
            return {line.partition("/")[0].partition(".")[0] for line in record}
    except (OSError, ValueError):
        return set()


class ProjectModules:
    def __init__(self) -> None:
        self._seen = set(sys.modules)
        self._count = len(sys.modules)
        # By module name: the file, the spec (a reload replaces it), and the file as it was loaded.
        self._loaded: dict[str, tuple[str, Any, tuple[int, int] | None]] = {}

    def edited(self) -> list[str]:
        """One notice for the modules whose files changed since they were loaded, once an edit."""
        if len(sys.modules) != self._count:
            self._note_new_modules()
        names = []
        for name, (path, spec, known) in self._loaded.items():
            current_spec, current = _attribute(name, "__spec__"), signature(path)
            self._loaded[name] = (path, current_spec, current)
            if current != known and current_spec is spec and name in sys.modules:
                names.append(name)
        if not names:
            return []
        return [
            f"Edited since it was imported: {', '.join(names)}. The session still has the old "
            f"code; use importlib.reload({names[0]}) or {_RESTART}."
        ]

    def _note_new_modules(self) -> None:
        names = set(sys.modules)
        for name in names - self._seen:
            path = _attribute(name, "__file__")
            if isinstance(path, str) and imports.is_projects(path):
                self._loaded[name] = (path, _attribute(name, "__spec__"), signature(path))
        self._seen, self._count = names, len(names)


def _attribute(module: str, name: str) -> Any:
    """Read from a module without waking one that loads lazily."""
    try:
        return object.__getattribute__(sys.modules[module], "__dict__").get(name)
    except (KeyError, AttributeError):
        return None
