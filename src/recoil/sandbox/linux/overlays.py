"""Overlays: a private, copy-on-write view of every folder that a sandbox can write to.

Each such folder is the lower layer of one overlay, whose upper layer takes all writes. A process
gets the view by changing its root to a copy of its sandbox's mounts, in which the overlays lie at
the folders' own paths. The server has a root of its own for the same view.
"""

import ctypes
import errno
import os
import re
import threading
import weakref
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recoil.sandbox.layout import is_within
from recoil.sandbox.linux import mount_helper
from recoil.sandbox.linux.overlay_layers import Layer, layers_in
from recoil.sandbox.running import Mount, RunningSandbox

_FSCONFIG, _RECONFIGURE = 431, 7
_DEV = Path("/dev")

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class _SandboxRoot:
    """A copy of one sandbox's mounts with the overlays in it. `namespace` keeps them mounted."""

    sandbox: RunningSandbox
    mounts: dict[Path, Mount]
    namespace: int
    root: int


class Overlays:
    """The overlays whose layers are stored in `folder`. The methods block, and raise OSError.

    The writable folders directly in one of `grouped` share one overlay, which is quicker to make.
    In the folders `shared`, processes keep the real files.
    """

    def __init__(
        self, folder: Path, grouped: Collection[Path] = (), shared: Collection[Path] = ()
    ) -> None:
        self.layers = layers_in(folder)
        # The server's root: the machine's own files, with the overlays in place.
        self.root = -1
        self._folder = folder
        self._grouped, self._shared = grouped, shared
        self._lock = threading.RLock()
        self._holder = self._view = -1
        # By lower folder, the descriptor through which its overlay is remounted.
        self._contexts: dict[Path, int] = {}
        self._roots: list[_SandboxRoot] = []
        self._closed = False

    def is_prepared(self, sandbox: RunningSandbox) -> bool:
        return self._root_of(sandbox) is not None

    def prepare(self, sandbox: RunningSandbox) -> None:
        """Make the root that gives the processes of `sandbox` this view."""
        with self._lock:
            if self._closed or sandbox.namespace is None:
                raise OSError(errno.ESRCH, "The fork or its sandbox has ended")
            if self.is_prepared(sandbox):
                return
            self._release([made for made in self._roots if made.sandbox.namespace is None])
            mounts = sandbox.mounts
            plan = _mounts_to_replace(mounts)
            for folder in self._shared:
                if sandbox.shows_real(folder, writable=True) and _ensure_folder(folder):
                    plan.append((folder, None))
            self.refresh()  # A sandbox that started later has made its own mount points.
            self._cover([source for _, source in plan if source], sandbox.namespace)
            named = [(str(place), source and str(source)) for place, source in plan]
            received = mount_helper.request("copy_with", [self._view, sandbox.namespace], named)
            self._roots.append(_SandboxRoot(sandbox, mounts, *received))

    def open_root(self, sandbox: RunningSandbox) -> int:
        """A new descriptor of that root."""
        with self._lock:
            self.prepare(sandbox)
            made = self._root_of(sandbox)
            assert made
            return os.dup(made.root)

    def refresh(self) -> None:
        """Make the overlays forget what they have cached about the real folders.

        Without this, a file that was replaced from outside stays old, and a new one cannot be
        opened. The server may remount, since it owns the user namespace that mounted.
        """
        with self._lock:
            for context in self._contexts.values():
                _libc.syscall(_FSCONFIG, context, _RECONFIGURE, None, None, 0)

    def close(self) -> None:
        """Unmount, once the last process has left. The layers stay on disk."""
        with self._lock:
            self._closed = True
            self._release(self._roots)
            if self.root >= 0:
                # A thread may still have the number, which must not come to mean another root.
                with open(os.devnull, "rb") as nothing:
                    os.dup2(nothing.fileno(), self.root, inheritable=False)
                weakref.finalize(self, os.close, self.root)
            for descriptor in (*self._contexts.values(), self._view, self._holder):
                if descriptor >= 0:
                    os.close(descriptor)
            self._contexts = {}
            self.root = self._view = self._holder = -1

    def _root_of(self, sandbox: RunningSandbox) -> _SandboxRoot | None:
        """A root is out of date once its sandbox has gained a mount."""
        current = (made for made in self._roots if made.mounts is sandbox.mounts)
        return next(current, None)

    def _release(self, roots: list[_SandboxRoot]) -> None:
        for made in list(roots):
            self._roots.remove(made)
            os.close(made.root)
            os.close(made.namespace)

    def _cover(self, sources: list[Path], namespace: int) -> None:
        """Mount an overlay for each of `sources` that has none yet."""
        for source in sorted(sources):
            if not is_within(source, (layer.lower for layer in self.layers)):
                is_top = source.is_dir() and source.parent not in self._grouped
                for lower in _with_mounts_below(source if is_top else source.parent):
                    if all(lower != layer.lower for layer in self.layers):
                        self.layers = [*self.layers, Layer.create(lower, self._folder)]
        every = {str(layer.lower): str(layer.folder) for layer in self.layers}
        new = {lower: every[lower] for lower in every if Path(lower) not in self._contexts}
        if not new:
            return
        is_first = self._holder < 0
        holder, view, root, *contexts = mount_helper.request(
            "overlay", [namespace if is_first else self._holder], is_first, new, every
        )
        self._contexts |= zip(map(Path, new), contexts, strict=True)
        if is_first:
            self._holder, self._view, self.root = holder, view, root
            return
        # Others have the root's number, so it must stay the same.
        for fresh, known in ((root, self.root), (view, self._view), (holder, self._holder)):
            os.dup2(fresh, known, inheritable=False)
            os.close(fresh)


def _mounts_to_replace(mounts: dict[Path, Mount]) -> list[tuple[Path, Path | None]]:
    """Each writable place with its source, and without one each mount that those would cover."""
    plan: list[tuple[Path, Path | None]] = []
    for place, mount in mounts.items():
        outer = next((folder for folder in place.parents if folder in mounts), None)
        around = mounts[outer] if outer else Mount(None)
        if is_within(place, [_DEV]):
            continue
        if mount.writable:
            # Sandboxes mount a folder on itself only so that it cannot be renamed.
            if not (around.writable and around.source == outer and mount.source == place):
                plan.append((place, mount.source))
        elif is_within(place, (covered for covered, source in plan if source)):
            if mount.source == Path(os.devnull) and around.writable:
                # In a copy of the mounts, code could rename the file from under its cover.
                raise OSError(errno.EPERM, "It is hidden, and lies in a writable folder", place)
            plan.append((place, None))
    return plan


def _ensure_folder(folder: Path) -> bool:
    """Make the folder if it is missing. False if code has put something else in its place."""
    with suppress(OSError):
        if folder.resolve() == folder:
            folder.mkdir(exist_ok=True)
            return True
    return False


def _with_mounts_below(top: Path) -> Iterator[Path]:
    """`top`, and the mount points below it, whose contents an overlay of `top` would not show."""
    if top == top.parent:
        raise OSError(errno.EINVAL, "An overlay cannot cover the whole machine", top)
    status = os.stat(top)
    if os.geteuid() and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        # A user namespace knows one user and one group, and cannot copy the files of others.
        raise OSError(errno.EPERM, "It belongs to another user or group", top)
    yield top
    prefix = os.fsencode(f"{top}/")
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        place = re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
        if place.startswith(prefix):
            if os.geteuid() or not os.path.isdir(place):
                raise OSError(errno.EXDEV, "It is a mount in a writable folder", os.fsdecode(place))
            yield Path(os.fsdecode(place))
