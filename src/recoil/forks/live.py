"""The files of a fork while its sessions run."""

import asyncio
import shutil
from contextlib import ExitStack
from pathlib import Path

from recoil.base.scratch import locked_folder
from recoil.errors import ErrorCode, RecoilError
from recoil.forks.isolation import Isolation
from recoil.forks.origins import Origins, stamp
from recoil.forks.stored import ForkRecord, StoredFork
from recoil.forks.support import explain
from recoil.forks.upper_layers import copy_upper, remove_tree
from recoil.sandbox.linux.overlay_layers import Layer
from recoil.sandbox.linux.overlays import Overlays
from recoil.sandbox.running import RunningSandbox


class LiveFork:
    """A fork's folder, locked, with its overlays mounted. It is the `ForkRoot` of its processes."""

    def __init__(
        self,
        folder: Path,
        record: ForkRecord,
        parent: "LiveFork | None",
        sandbox: RunningSandbox,
        grouped: Path,
    ) -> None:
        """Mount the overlays for `sandbox`. Blocks; on OSError, it leaves nothing behind."""
        self._lock = ExitStack()
        # The fork itself, until it ends, and each checkpoint that was taken below its root.
        self._users = 1
        with ExitStack() as on_failure:
            on_failure.callback(remove_tree, folder)
            on_failure.push(self._lock).enter_context(locked_folder(folder, wait=True))
            stored = StoredFork(folder, record)
            origins = Origins(stored.journal(stored.id))
            if parent:
                parent._copy_to(stored, origins)
            self._overlays = Overlays(folder / "layers", [grouped])
            on_failure.callback(self._overlays.close)
            self._overlays.prepare(sandbox)
            self.isolation = Isolation(stored.updated(), self._overlays, origins)
            on_failure.pop_all()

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
            asyncio.get_running_loop().run_in_executor(None, self._overlays.close)

    def unlock(self) -> None:
        """Show other processes that the fork has ended."""
        self._lock.close()

    def _copy_to(self, child: StoredFork, origins: Origins) -> None:
        """Start `child` from this fork's files, since an overlay cannot lie on many others."""
        with self.isolation.lock:
            for layer in self._overlays.layers:
                copy = Layer.create(layer.lower, child.folder / "layers")
                copy_upper(layer, copy, lambda path, st: origins.add("inherited", path, stamp(st)))
            shutil.copytree(
                self.stored.folder / "origins", child.folder / "origins", dirs_exist_ok=True
            )
            for original in (self.stored.folder / "originals").iterdir():
                child.original(original.name).hardlink_to(original)
