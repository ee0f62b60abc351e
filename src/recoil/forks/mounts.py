"""A fork's folder with its overlays mounted, and the spare one that makes the next fork quick."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from recoil.base.scratch import locked_folder
from recoil.forks.stored import ForkStore
from recoil.forks.upper_layers import remove_tree
from recoil.sandbox.access import Access
from recoil.sandbox.linux.overlays import Overlays
from recoil.sandbox.running import RunningSandbox

_worker = ThreadPoolExecutor(1, "recoil-spare-fork")
_spares: dict[RunningSandbox, Future["MountedFolder"]] = {}


class MountedFolder:
    """A new, locked folder in `store`, with overlays mounted for `sandbox`.

    `fill` may put layers in the folder first. Making one blocks; on OSError nothing is left.
    """

    def __init__(
        self,
        store: ForkStore,
        access: Access,
        sandbox: RunningSandbox,
        fill: Callable[[Path], None] | None = None,
    ) -> None:
        self.folder = store.new_folder()
        self.lock = ExitStack()
        with ExitStack() as on_failure:
            on_failure.callback(remove_tree, self.folder)
            on_failure.push(self.lock).enter_context(locked_folder(self.folder, wait=True))
            if fill:
                fill(self.folder)
            # Each fork would otherwise compile the same read-only modules again.
            shared = [access.bytecode_cache]
            self.overlays = Overlays(self.folder / "layers", [access.private_home.parent], shared)
            on_failure.callback(self.overlays.close)
            self.overlays.prepare(sandbox)
            self._lowers = self._identify_lowers()
            on_failure.pop_all()

    @property
    def is_current(self) -> bool:
        """False if a real folder has been replaced, or given other permissions, since mounting."""
        with suppress(OSError):
            return self.folder.exists() and self._identify_lowers() == self._lowers
        return False

    def discard(self) -> None:
        self.overlays.close()
        remove_tree(self.folder)
        self.lock.close()

    def _identify_lowers(self) -> list[tuple[int, ...]]:
        found = (os.stat(layer.lower) for layer in self.overlays.layers)
        return [
            (each.st_dev, each.st_ino, each.st_mode, each.st_uid, each.st_gid) for each in found
        ]


def take_spare(sandbox: RunningSandbox) -> MountedFolder | None:
    """The spare of `sandbox`, if it has one that is still good. Blocks while one is being made."""
    if spare := _spares.pop(sandbox, None):
        with suppress(OSError):
            mounted = spare.result()
            if mounted.is_current and mounted.overlays.is_prepared(sandbox):
                return mounted
            mounted.discard()
    return None


def prepare_spare(store: ForkStore, access: Access, sandbox: RunningSandbox) -> None:
    """Mount the next fork's overlays in the background, since forks come several at a time.

    An overlay that nobody has written to shows the real files as they are when it is first used.
    """
    if sandbox not in _spares and sandbox.namespace is not None:
        _spares[sandbox] = _worker.submit(MountedFolder, store, access, sandbox)
        sandbox.before_close = partial(_discard_spare, sandbox)


def _discard_spare(sandbox: RunningSandbox) -> None:
    if spare := take_spare(sandbox):
        spare.discard()
