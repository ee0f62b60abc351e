"""The journal of where a fork began: what each path held before the fork first changed it.

The journal is JSON lines, written ahead of the changes, so a reader ignores a torn line. Each line
is a list of a kind, a path and a value:

- `began`, a version or null: what the fork saw before its first change to the path.
- `cleared`: this folder has been empty or missing in the fork, so `began` has all that it held.
- `copied`, a stamp: Recoil copied this entry to the upper layer, before the real file changed.
- `inherited`, a stamp: this entry came from the upper layer of the parent, which is a fork too.
- `hidden`: the name was made on the real disk later, and the fork is kept from seeing it.
- `adopted`, a version or null: this version of the fork's has been adopted.
"""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from recoil.file_undo.versions import Version, is_folder

Stamp = tuple[int, ...]
LineKind = Literal["began", "cleared", "copied", "inherited", "hidden", "adopted"]


def stamp(status: os.stat_result) -> Stamp:
    """Enough to tell that an entry is unchanged. A folder's time only follows its contents."""
    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        return status.st_mode, status.st_size, status.st_mtime_ns
    return (stat.S_IFMT(status.st_mode),)


class Origins:
    """The journal in `file`, read into memory. Adding a line updates both."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.began: dict[Path, Version | None] = {}
        self.cleared: set[Path] = set()
        self.copied: dict[Path, Stamp] = {}
        self.inherited: dict[Path, Stamp] = {}
        self.hidden: set[Path] = set()
        self.adopted: dict[Path, list[Version | None]] = {}
        with suppress(FileNotFoundError), open(file, "rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):
                    kind, path, value = json.loads(line)
                    self._apply(kind, Path(path), value)

    def add(self, kind: LineKind, path: Path, value: Version | Stamp | None = None) -> None:
        # The line starts with its separator, so that it cannot continue a torn one.
        line = "\n" + json.dumps([kind, str(path), value])
        with open(os.open(self.file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
            file.write(line.encode())
        self._apply(kind, path, value)

    def knows(self, path: Path) -> bool:
        """Whether `began.get(path)` is what the path held before the fork's first change to it."""
        # A folder that is renamed into place brings its contents with no call for each.
        above = (folder for folder in path.parents if folder in self.began)
        return path in self.began or any(
            folder in self.cleared or not is_folder(self.began[folder]) for folder in above
        )

    def _apply(self, kind: str, path: Path, value: Any) -> None:
        if kind == "began":
            self.began.setdefault(path, value and Version(*value))
        elif kind == "cleared":
            self.cleared.add(path)
        elif kind == "copied":
            self.copied[path] = tuple(value)
        elif kind == "inherited":
            self.inherited[path] = tuple(value)
        elif kind == "hidden":
            self.hidden.add(path)
        elif kind == "adopted":
            self.adopted.setdefault(path, []).append(value and Version(*value))
