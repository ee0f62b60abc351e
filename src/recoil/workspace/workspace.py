"""A session's view of the disk."""

from dataclasses import dataclass
from pathlib import Path

from recoil.file_undo.watch import FileWatch
from recoil.sandbox.access import Access
from recoil.workspace.files import Files


@dataclass(frozen=True)
class Workspace:
    """What a session's code sees of the disk: a project, a policy and a file history."""

    project: Path
    access: Access
    file_watch: FileWatch
    # Reads and writes on the agent's behalf.
    files: Files
