"""Knowing, for the price of a few stats, whether an answer still holds."""

from pathlib import Path

from recoil.config.files import stamp


class FileStamps:
    """The files that an answer was worked out from. Add each one before reading it."""

    def __init__(self) -> None:
        self._stamps: dict[str, tuple[int, ...] | None] = {}

    def add(self, path: Path) -> Path:
        self._stamps.setdefault(str(path), stamp(str(path)))
        return path

    def unchanged(self) -> bool:
        return all(stamp(path) == before for path, before in self._stamps.items())
