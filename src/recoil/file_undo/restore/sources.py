"""Comparing files with recorded versions, and finding where old contents can be had."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from recoil.file_undo import chunks, databases
from recoil.file_undo.disk import Disk
from recoil.file_undo.record.copies import hides_writes
from recoil.file_undo.steps import Entry
from recoil.file_undo.versions import Version, are_equal_git_indexes, is_file, same, same_metadata

if TYPE_CHECKING:
    from recoil.file_undo.store.contents import Contents
    from recoil.file_undo.store.index import Index

_DUCKDB_MAGIC, _DUCKDB_MAGIC_AT = b"DUCK", 8


class Sources:
    """Answers for one set of entries. It gives their large versions the digests that are known."""

    def __init__(
        self, disk: Disk, index: "Index", contents: "Contents", entries: Sequence[Entry]
    ) -> None:
        self._disk, self._index, self._contents = disk, index, contents
        self._digests: dict[tuple[str, Version], str] = {}
        # What each file that was only appended to became, by its stamp before.
        self._grown: dict[tuple[int, int, int], Version] = {}
        for entry in entries:
            entry.before = self._with_digest(entry.before, or_later=entry.is_in_place)
            entry.after = self._with_digest(entry.after, or_later=False)
            before, after = entry.before, entry.after
            if before and after and entry.is_appended and after.size > before.size:
                self._grown[before.stamp] = after

    def find(self, version: Version) -> tuple[str, list[Version]]:
        """The digest of stored contents that start with those of `version`, or "".

        The list has the version itself, and the later ones that start with its contents.
        """
        later = [version]
        while following := self._grown.get(later[-1].stamp):
            later.append(following)
        digests = (each.digest or self._index.digest_of(each, or_later=True) for each in later)
        return next(filter(self._contents.has, digests), ""), later

    def matches(self, path: str, present: Version | None, version: Version | None) -> bool:
        """Whether what is at `path`, which has just been seen as `present`, is `version`."""
        if not (present and version and is_file(present) and is_file(version)):
            return same(present, version)
        return same_metadata(present, version) and self.has_contents(path, present, version)

    def has_contents(self, path: str, present: Version | None, version: Version) -> bool:
        if are_equal_git_indexes(present, version):
            return True
        if present is None or present.size != version.size:
            return False
        if not version.digest:
            return present.modified == version.modified
        return (present.digest or self._digest_at(path, present, version)) == version.digest

    def is_database(self, path: str) -> bool:
        with suppress(OSError), self._disk.open_file(path) as file:
            is_duckdb = os.pread(file, len(_DUCKDB_MAGIC), _DUCKDB_MAGIC_AT) == _DUCKDB_MAGIC
            return is_duckdb or databases.is_sqlite(file)
        return False

    def holds_commits(self, log: str) -> bool:
        """Whether a database's log exists, and is neither empty nor marked as finished."""
        with suppress(OSError), self._disk.open_file(log) as file:
            return any(os.pread(file, 16, 0))
        return False

    def _digest_at(self, path: str, present: Version, version: Version) -> str:
        """The digest of a large file. It is read only if its stamp does not settle the matter."""
        if (path, present) not in self._digests:
            digest = ""
            with suppress(OSError), self._disk.open_file(path) as file:
                if not hides_writes(file):
                    if (present.stamp, present.touched) == (version.stamp, version.touched):
                        return version.digest
                    digest = self._index.digest_of(present)
                digest = digest or chunks.digest_of_file(file, present.size)
            self._digests[path, present] = digest
        return self._digests[path, present]

    def _with_digest(self, version: Version | None, *, or_later: bool) -> Version | None:
        if version is None or version.digest or not version.is_large:
            return version
        return version._replace(digest=self._index.digest_of(version, or_later=or_later))
