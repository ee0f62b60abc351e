"""A plan: the version that each path is to get, or the reason why the path stays as it is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from recoil.file_undo.chunks import digest_of
from recoil.file_undo.steps import Step
from recoil.file_undo.versions import Version, is_folder


class Reason(StrEnum):
    """Why a path is left. Notices store these values."""

    EDITED = "edited"
    # Someone else changed it between two of the steps, and it went back only to that version.
    PARTLY = "partly"
    SHARED = "shared"
    BUSY = "busy"
    OPEN = "open"
    NOT_KEPT = "not_kept"
    NOT_EMPTY = "not_empty"
    WORKING_FOLDER = "working_folder"
    FORBIDDEN = "forbidden"
    TIED = "tied"
    # These three come up only when a fork is adopted.
    BOTH_CHANGED = "both_changed"
    GIT_CONTROL = "git_control"
    ENVIRONMENT = "environment"


@dataclass(frozen=True)
class Target:
    """One path's part in a plan. Paths are absolute."""

    # Where the thing is now, and where it is once renamed folders have gone back.
    source: str
    path: str
    present: Version | None
    wanted: Version | None
    # The digest of stored contents that start with the wanted ones.
    content: str = ""
    # The present path of the file that is to become this one, so that its inode lives on.
    reuses: str | None = None
    # Whether this is a folder that goes back by being renamed.
    is_renamed: bool = False
    # Whether the path has had newer contents, from which something may have been built.
    is_superseded: bool = False
    # The time of the entry whose old version is wanted.
    restores: int | None = None
    is_temporary: bool = False
    # The path under which a reply lists it, or None if a reply leaves it out.
    listed_as: str | None = None


@dataclass(frozen=True)
class Left:
    """A path that a plan leaves."""

    path: str
    reason: Reason
    # The id of a step that still has the path's old contents.
    copy_in: str = ""


@dataclass(frozen=True)
class Plan:
    """What a way back would do to files. Making one has no effect."""

    targets: Sequence[Target] = ()
    left: Sequence[Left] = ()
    # The steps that it takes back.
    steps: Sequence[Step] = ()
    # The files among `left` whose old contents the history lacks.
    missing: Sequence[str] = ()
    # The files among the targets, or among those left, that some process has open for writing.
    open_paths: Sequence[str] = field(default=(), compare=False)
    # Whether it was limited to some of the steps' paths.
    is_partial: bool = False

    @property
    def restored(self) -> list[str]:
        """The paths that get an older version. A folder's ends in a slash."""
        # The removal of a database's log puts the database back.
        back = (
            each
            for each in self.targets
            if each.wanted or each.listed_as not in (None, each.source)
        )
        gone = {each.source for each in self.targets if not each.wanted}
        kept = (each for each in back if each.wanted or each.listed_as not in gone)
        return sorted({_listed(each, each.wanted) for each in kept} - {""})

    @property
    def removed(self) -> list[str]:
        """The paths that go, other than by a rename back to their old names."""
        moved = {each.reuses for each in self.targets}
        gone = (each for each in self.targets if not each.wanted and each.source not in moved)
        return sorted({_listed(each, each.present) for each in gone} - {"", *self.restored})

    @property
    def fingerprint(self) -> str:
        """A short text that differs whenever the plan's effect does."""
        targets = [
            (each.source, each.path, each.reuses, _identity(each.present), _identity(each.wanted))
            for each in self.targets
        ]
        return digest_of(ascii((targets, self.left)).encode())


def _listed(target: Target, version: Version | None) -> str:
    return target.listed_as + "/" * is_folder(version) if target.listed_as else ""


def _identity(version: Version | None) -> object:
    return version and (version.mode, version.stamp, "" if version.is_large else version.digest)
