"""The places in a session's timeline that it can be sent back to."""

from dataclasses import dataclass, field

from recoil.file_undo.steps import Position


@dataclass(frozen=True)
class Bookmark:
    """The position in the file history that goes with a checkpoint."""

    position: Position
    # A later position at which the files were exactly as at `position`, since a restore had just
    # put them back. Starting there spares each reset the entries of all earlier attempts.
    shortcut: Position | None = None


@dataclass
class Bookmarks:
    """The file history's side of a session's named checkpoints, and of its checkpoint for redo."""

    named: dict[str, Bookmark] = field(default_factory=dict)
    # None if the move that a redo would take back left the files alone.
    redo: Bookmark | None = None
