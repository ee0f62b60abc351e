"""A session's view of the disk."""

from dataclasses import dataclass
from pathlib import Path

from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.watch import FileWatch
from recoil.sandbox.access import Access
from recoil.workspace.files import Files


@dataclass(frozen=True)
class Workspace:
    """What a session's code sees of the disk: a project, a policy and a file history."""

    project: Path
    access: Access
    # The runtime's watcher of system calls, and the history that this workspace's changes go to.
    file_watch: FileWatch
    history: LiveHistory
    # Reads and writes on the agent's behalf.
    files: Files
