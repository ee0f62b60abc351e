"""The files of a fork while its sessions run."""

import asyncio
import shutil
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError
from recoil.forks.isolation import Isolation
from recoil.forks.mounts import MountedFolder
from recoil.forks.origins import Origins, stamp
from recoil.forks.stored import ForkRecord, StoredFork
from recoil.forks.support import explain
from recoil.forks.upper_layers import copy_upper, remove_tree
from recoil.sandbox.linux.overlay_layers import Layer
from recoil.sandbox.running import RunningSandbox


class LiveFork:
    """A fork's folder, locked, with its overlays mounted. It is the `ForkRoot` of its processes."""

    def __init__(self, mounted: MountedFolder, record: ForkRecord) -> None:
        """Store `record` in the folder. Blocks; on OSError, the folder is discarded."""
        self._lock, self._overlays = mounted.lock, mounted.overlays
        # The fork itself, until it ends, and each checkpoint that was taken below its root.
        self._users = 1
        try:
            stored = StoredFork(mounted.folder, record).updated(is_durable=False)
        except OSError:
            mounted.discard()
            raise
        self.isolation = Isolation(stored, self._overlays, Origins(stored.journal(stored.id)))

    @property
    def stored(self) -> StoredFork:
        return self.isolation.fork

    @property
    def root(self) -> int:
        """The descriptor below which the server finds the fork's files."""
        return self._overlays.root

    async def open(self, sandbox: RunningSandbox) -> int:
        try:
            if not self._overlays.is_prepared(sandbox):
                await asyncio.to_thread(self._overlays.prepare, sandbox)
            self.refresh()
            return self._overlays.open_root(sandbox)
        except OSError as error:
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"A new process cannot get the fork's files: {explain(error).cause}.",
                "Adopt its files, and go on in a session that is no fork.",
            ) from error

    def refresh(self) -> None:
        self._overlays.refresh()

    def retain(self) -> None:
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if not self._users:  # Unmounting waits for the kernel, for milliseconds.
            asyncio.get_running_loop().run_in_executor(None, self._unmount)

    def _unmount(self) -> None:
        self._overlays.close()
        if self.stored.is_forgotten:
            remove_tree(self.stored.folder)

    def unlock(self) -> None:
        """Show other processes that the fork has ended."""
        self._lock.close()

    def copy_to(self, folder: Path) -> None:
        """Start a new fork in `folder` from these files. An overlay cannot lie on many others."""
        child = StoredFork(folder, self.stored.record)
        origins = Origins(child.journal(child.id))
        with self.isolation.lock:
            for layer in self._overlays.layers:
                copy = Layer.create(layer.lower, folder / "layers")
                copy_upper(layer, copy, lambda path, st: origins.add("inherited", path, stamp(st)))
            shutil.copytree(self.stored.folder / "origins", folder / "origins", dirs_exist_ok=True)
            for original in (self.stored.folder / "originals").iterdir():
                child.original(original.name).hardlink_to(original)
