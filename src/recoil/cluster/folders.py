"""Proving that a node sees the server's folders, and not others at the same paths."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from recoil.base.paths import private_folder
from recoil.config import Configuration
from recoil.errors import ErrorCode, RecoilError


@dataclass(frozen=True)
class SharedFolderCheck:
    """A node shares `folder` if it finds `marker`."""

    role: str
    folder: Path
    marker: Path


@contextmanager
def proofs(configuration: Configuration) -> Iterator[list[SharedFolderCheck]]:
    """Put a marker file with a new name in each writable folder, while the block lasts."""
    settings, paths = configuration.settings, configuration.paths
    written = [
        ("The project", settings.project),
        ("Recoil's data folder", private_folder(paths.data)),
        ("Recoil's settings folder", private_folder(paths.config)),
        *(("The allowed folder", path) for path in settings.allow_write if path.exists()),
    ]
    read = filter(Path.exists, settings.allow_read)
    with ExitStack() as stack:
        marked = [
            SharedFolderCheck(role, path, stack.enter_context(_marker(path)))
            for role, path in written
        ]
        yield marked + [SharedFolderCheck("The allowed path", path, path) for path in read]


def check(node: str, expected: list[SharedFolderCheck]) -> None:
    for proof in expected:
        if not os.path.exists(proof.marker):
            fault = "is another folder" if os.path.exists(proof.folder) else "does not exist"
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"{proof.role} {proof.folder} is not on a shared file system: "
                f"on node {node} it {fault}.",
                "Nothing ran. Ask the user to mount it at that path on every node.",
            )


@contextmanager
def _marker(folder: Path) -> Iterator[Path]:
    """A new file in `folder` or, if that is read-only, the folder itself."""
    marker = folder / f".recoil-shared-{secrets.token_hex(8)}"
    try:
        marker.touch(exist_ok=False)
    except OSError:
        yield folder
        return
    try:
        yield marker
    finally:
        with suppress(OSError):
            marker.unlink()
