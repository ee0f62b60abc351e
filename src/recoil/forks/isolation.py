"""Keeping a live fork's files apart from the real ones, by acting just before each write."""

import os
import shutil
import stat
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from recoil.base.safe_files import open_parent
from recoil.file_undo.git_index import is_git_index
from recoil.file_undo.versions import is_file, is_folder
from recoil.forks.changes import MAX_INDEX_BYTES
from recoil.forks.folder_moves import can_be_renamed, rebuild_in_upper
from recoil.forks.origins import Origins, stamp
from recoil.forks.places import Place, Places
from recoil.forks.stored import StoredFork
from recoil.forks.upper_layers import (
    hides_lower,
    in_upper,
    make_opaque,
    make_whiteout,
    walk,
)
from recoil.forks.versions import status_at, version_at
from recoil.sandbox.layout import is_within
from recoil.sandbox.linux.overlay_layers import Layer
from recoil.sandbox.linux.overlays import Overlays

# A larger file is compared by its hash, and its first version is shown only while it is on disk.
MAX_ORIGINAL_BYTES = 1 << 20


class Isolation:
    """One live fork's side of every write. Paths are real ones. The methods block."""

    def __init__(self, fork: StoredFork, overlays: Overlays, origins: Origins) -> None:
        self.fork = fork
        self._overlays = overlays
        self._origins = origins
        self._is_stopped = False
        # Held during each method.
        self.lock = threading.RLock()

    def stop(self) -> None:
        with self.lock:
            self._is_stopped = True

    def add_places(self, more: Places) -> None:
        with self.lock:
            known = self.fork.record.places
            places = replace(known, shared=tuple(dict.fromkeys((*known.shared, *more.shared))))
            if places != known:
                self.fork = self.fork.updated(places=places)

    def before_own_write(self, path: Path, *, is_move: bool = False) -> None:
        """Note where the fork began, for a path that the fork is about to change."""
        with self.lock:
            root = self._overlays.root
            if self._is_stopped or not (self.fork.record.places.of(path) and self._layer_of(path)):
                return
            self._note(path)
            self._note_if_cleared(path)
            status = status_at(path, root) if is_move else None
            if not (status and stat.S_ISDIR(status.st_mode)):
                return
            # The server's root shows Recoil's own files, which a move must not uncover.
            if any(is_within(hidden, [path]) for hidden in self.fork.record.places.hidden):
                return
            for inner, _ in walk(path, root):
                self._note(inner)
            if not can_be_renamed(path, root):
                rebuild_in_upper(path, root)

    def before_real_write(self, path: Path, *, is_move: bool = False) -> None:
        """Keep what the fork sees at `path` as it is, while the real file changes."""
        with self.lock:
            # An install reaches every session, and a cache is checked by whoever reads it.
            is_kept = self.fork.record.places.of(path) not in (None, Place.CACHE, Place.ENVIRONMENT)
            if self._is_stopped or not is_kept or not (layer := self._layer_of(path)):
                return
            if hides_lower(layer, path):
                return
            status = status_at(path)
            if status is None:
                self._hide(layer, path)
                return
            self._copy_up(layer, path)
            if not stat.S_ISDIR(status.st_mode):
                return
            if _is_empty(path):  # A folder may be renamed onto it, with no call for its contents.
                self._hide(layer, path)
            elif is_move:
                for inner, _ in walk(path, self._overlays.root):
                    if self.fork.record.places.of(inner):
                        self._copy_up(layer, inner)

    def _layer_of(self, path: Path) -> Layer | None:
        above = (layer for layer in self._overlays.layers if is_within(path, [layer.lower]))
        return max(above, key=lambda layer: layer.lower, default=None)

    def _note(self, path: Path) -> None:
        place = self.fork.record.places.of(path)
        if path in self._origins.began or place in (None, Place.CACHE, Place.PRIVATE):
            return
        layer, root = self._layer_of(path), self._overlays.root
        if layer and self._origins.knows(path) and status_at(in_upper(layer, path)):
            self._origins.add("began", path, None)  # It came with a folder that was renamed.
            return
        version = version_at(path, root)
        limit = MAX_INDEX_BYTES if is_git_index(str(path)) else MAX_ORIGINAL_BYTES
        if version and is_file(version) and version.size <= limit and place is Place.SHARED:
            with (
                suppress(FileExistsError),
                open_parent(path, root=root) as parent,
                open(parent.open(os.O_RDONLY), "rb") as file,
                open(self.fork.original(version.digest), "xb") as copy,
            ):
                shutil.copyfileobj(file, copy)
        self._origins.add("began", path, version)

    def _note_if_cleared(self, path: Path) -> None:
        """A folder may be renamed to the path, and no call would then name its contents."""
        if is_folder(self._origins.began.get(path)) and path not in self._origins.cleared:
            status = status_at(path, self._overlays.root)
            if not (status and stat.S_ISDIR(status.st_mode)) or _is_empty(
                path, self._overlays.root
            ):
                self._origins.add("cleared", path)

    def _copy_up(self, layer: Layer, path: Path) -> None:
        if upper := status_at(in_upper(layer, path)):
            # The overlay copies a folder by itself, to hold a file. That is no change either.
            if stat.S_ISDIR(upper.st_mode) and path not in self._origins.copied:
                self._origins.add("copied", path, stamp(upper))
            return
        with suppress(FileNotFoundError), open_parent(path, root=self._overlays.root) as place:
            status = os.lstat(place.name, dir_fd=place.folder)
            # Any change makes the overlay copy an entry, and this one changes nothing.
            os.chown(place.name, -1, -1, dir_fd=place.folder, follow_symlinks=False)
            self._origins.add("copied", path, stamp(status))

    def _hide(self, layer: Layer, path: Path) -> None:
        """Keep the fork from seeing a name that is about to appear on the real disk."""
        entry = in_upper(layer, path)
        status = status_at(entry)
        if status and stat.S_ISDIR(status.st_mode):
            self._origins.add("hidden", path)
            make_opaque(entry)
        elif status is None and status_at(path.parent):
            self._copy_up(layer, path.parent)
            self._origins.add("hidden", path)
            with suppress(FileExistsError, FileNotFoundError):
                make_whiteout(entry)
        else:
            return
        self._overlays.refresh()  # The overlay may remember that its upper layer lacks the name.


def _is_empty(folder: Path, root: int | None = None) -> bool:
    with open_parent(folder, root=root) as place, place.entries() as entries:
        return next(entries, None) is None
