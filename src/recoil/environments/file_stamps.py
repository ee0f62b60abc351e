"""Detects, with one stat for each file, whether a cached result is out of date."""

from pathlib import Path

from recoil.config.files import stamp


class FileStamps:
    """The stamps of the files that a result depends on. Add each file before reading it."""

    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, ...] | None] = {}

    def add(self, path: Path) -> Path:
        self._stamps.setdefault(str(path), stamp(str(path)))
        return path

    def unchanged(self) -> bool:
        return all(stamp(path) == before for path, before in self._stamps.items())
