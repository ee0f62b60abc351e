"""Whether forks can have their own files on this machine, and what would make that possible."""

import asyncio
import errno
import tempfile
from pathlib import Path
from typing import NamedTuple

from recoil.base.paths import Paths, private_folder
from recoil.kernel.system import LINUX
from recoil.processes.launch import InterpreterSpec
from recoil.processes.launcher import Launcher
from recoil.sandbox.access import Access
from recoil.sandbox.running import RunningSandbox


class Obstacle(NamedTuple):
    """`cause` is part of a sentence, and `remedy` is a sentence for the user."""

    cause: str
    remedy: str


def obstacle(sandbox: str, *, is_recorded: bool) -> Obstacle | None:
    """What rules overlays out before any is tried. `sandbox` is the name of the mode in use."""
    if not LINUX:
        return Obstacle("overlays need Linux", "Run Recoil on Linux, with bubblewrap installed.")
    if sandbox != "bwrap":
        remedy = "Install bubblewrap, let it create user namespaces, and use --sandbox auto."
        return Obstacle("overlays need the bubblewrap sandbox", remedy)
    if not is_recorded:
        # Without that, the parent's later writes would show in the fork.
        remedy = "Keep --file-history-mb above 0, and run outside any other seccomp supervisor."
        return Obstacle("Recoil does not see each write before it happens", remedy)
    return None


def obstacle_in(sandbox: RunningSandbox) -> Obstacle | None:
    if sandbox.namespace is None:
        remedy = "Install a bubblewrap that is not setuid, and let it create user namespaces."
        return Obstacle("this bubblewrap cannot let a process change its root", remedy)
    return None


def explain(error: OSError) -> Obstacle:
    """The obstacle that a failure to mount stands for."""
    detail = str(error.strerror or error)
    detail = detail[0].lower() + detail[1:]
    cause = f"no overlay can be made on {error.filename or 'this machine'} ({detail})"
    if error.errno in (errno.ENOSYS, errno.ENODEV) or not error.filename:
        return Obstacle(cause, "Use Linux 5.11 or later, and run `sudo modprobe overlay`.")
    if error.errno == errno.EINVAL:
        remedy = "Use Linux 5.11 or later, with RECOIL_HOME on a local disk such as ext4 or XFS."
        return Obstacle(cause, remedy)
    return Obstacle(cause, "Keep that out of the project and the other writable folders.")


async def try_overlays(
    launcher: Launcher, launch: InterpreterSpec, access: Access, paths: Paths
) -> Obstacle | None:
    """Mount what a fork would, and unmount it again."""
    from recoil.forks.upper_layers import remove_tree
    from recoil.sandbox.linux.overlays import Overlays

    sandbox = await launcher.sandbox_for(launch) or RunningSandbox()
    if found := obstacle_in(sandbox):
        return found
    folder = Path(tempfile.mkdtemp(prefix="trial-", dir=private_folder(paths.forks)))
    overlays = Overlays(folder, [access.private_home.parent])
    try:
        await asyncio.to_thread(overlays.prepare, sandbox)
    except OSError as error:
        return explain(error)
    finally:
        overlays.close()
        remove_tree(folder)
    return None
