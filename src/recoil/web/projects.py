"""The projects that the page lists, and the names under which it shows them."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recoil.base.paths import Paths, project_key
from recoil.errors import RecoilError
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.journal import read_journal

_SAMPLED_PATHS = 500


@dataclass(frozen=True)
class Project:
    """A project's folder, and the data folders of the owner whose history of it this is."""

    folder: Path
    paths: Paths
    # The holder of an HTTP token, or None for the user.
    owner: str | None = None

    @property
    def id(self) -> str:
        return "-".join(filter(None, [project_key(self.folder), self.owner]))


class RecordedProjects:
    """Finds the projects that have a file history. A client's hooks make one without a session."""

    def __init__(self) -> None:
        self._folders: dict[Path, Path] = {}

    def find(self, paths: Paths) -> Iterator[Path]:
        for history in HistoryFolder.of_project(paths, Path()).path.parent.glob("*/runtimes"):
            if found := self._folders.get(history) or _project_of(paths, history.parent):
                self._folders[history] = found
                yield found


def _project_of(paths: Paths, history: Path) -> Path | None:
    """A history is named by a hash of its project, which is a parent of most recorded paths."""
    with suppress(RecoilError, OSError):
        folder = HistoryFolder(history)
        with folder.open() as (index, _):
            rows = index.execute("SELECT path FROM entries LIMIT ?", (_SAMPLED_PATHS,))
            recorded = [os.fsdecode(path) for (path,) in rows]
        for journal in filter(None, map(read_journal, folder.journal_files()[:1])):
            recorded += [entry.path for entry in journal.entries.values()][:_SAMPLED_PATHS]
        parents = {parent for path in recorded for parent in Path(path).parents}
        return next(
            (each for each in parents if HistoryFolder.of_project(paths, each).path == history),
            None,
        )
    return None


def labels(projects: Collection[Project]) -> dict[Project, str]:
    """For each project, the shortest end of its path that no other project's path has."""
    ends = Counter(
        folder.parts[-count:]
        for folder in {each.folder for each in projects}
        for count in range(1, len(folder.parts) + 1)
    )

    def label(project: Project) -> str:
        parts = project.folder.parts
        unique = (parts[-count:] for count in range(1, len(parts)) if ends[parts[-count:]] == 1)
        name = str(Path(*next(unique, parts)))
        return f"{name} ({project.owner})" if project.owner else name

    return {each: label(each) for each in projects}
