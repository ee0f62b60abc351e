"""Forks' files on disk: one folder for each fork, which outlasts its session and its server.

A fork's folder holds:

- `fork.json`, its `ForkRecord`;
- `layers/`, the upper layers of its overlays;
- `origins/`, one journal (see `origins.py`) for the fork, and one for each of its ancestors;
- `originals/`, the small files that those journals name, by their digests;
- `history/`, the file history of its own steps, while it runs.

The folder is locked while the fork runs, so a fork that was killed counts as ended.
"""

import json
import os
import secrets
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from recoil.base import atomic
from recoil.base.paths import Paths, private_folder, project_key
from recoil.base.scratch import locked_folder
from recoil.forks.origins import Origins
from recoil.forks.places import Places
from recoil.forks.upper_layers import remove_tree, walk
from recoil.sandbox.linux.overlay_layers import Layer, layers_in

FORMAT = 1
# A folder is locked, and gets its record, a moment after it is made.
_SETTLED_SECONDS = 60
_DAY_SECONDS = 86_400


@dataclass(frozen=True)
class ForkRecord:
    """Which fork this is. Times are seconds since the epoch."""

    name: str
    # The session that it was made from, and that session's latest cell then.
    parent: str
    cell: int | None
    # The ids of the forks with their own files that it descends from, oldest first.
    ancestors: tuple[str, ...]
    began: float
    places: Places
    # The name of its server's folder of event logs, and that server's `history_days`.
    runtime: str
    days: float
    ended: float | None = None
    # The session that has adopted all of it.
    adopted_by: str | None = None
    # Once it has ended: how many of its changes have not been adopted, and its size on disk.
    unadopted: int = 0
    size_bytes: int = 0


@dataclass(frozen=True)
class StoredFork:
    """One fork's folder."""

    folder: Path
    record: ForkRecord

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def lineage(self) -> tuple[str, ...]:
        return (*self.record.ancestors, self.id)

    @property
    def is_live(self) -> bool:
        try:
            with locked_folder(self.folder, shared=True):
                return False
        except OSError as error:
            return isinstance(error, BlockingIOError)

    @property
    def last_active(self) -> float:
        """When it ended. For one that was killed, when it last began to change a file."""
        with suppress(OSError):
            return self.record.ended or os.stat(self.journal(self.id)).st_mtime
        return self.record.began

    def layers(self) -> list[Layer]:
        return layers_in(self.folder / "layers")

    def journal(self, fork_id: str) -> Path:
        return self.folder / "origins" / f"{fork_id}.jsonl"

    def origins(self) -> list[Origins]:
        """One journal for each fork of `lineage`."""
        return [Origins(self.journal(fork_id)) for fork_id in self.lineage]

    def original(self, digest: str) -> Path:
        return self.folder / "originals" / digest

    def count_bytes(self) -> int:
        with suppress(OSError):
            return sum(status.st_blocks * 512 for _, status in walk(self.folder))
        return 0

    @property
    def is_forgotten(self) -> bool:
        return not (self.folder / "fork.json").exists()

    def forget(self) -> None:
        """Remove the record, which leaves a folder that anyone may remove."""
        with suppress(OSError):
            os.unlink(self.folder / "fork.json")

    def reloaded(self) -> "StoredFork":
        return _load(self.folder) or self

    def updated(self, *, is_durable: bool = True, **changes: Any) -> "StoredFork":
        """Store the record with `changes` made to it. A new fork's need not wait for the disk."""
        fork = StoredFork(self.folder, replace(self.record, **changes))
        text = json.dumps({"format": FORMAT, **asdict(fork.record)}, default=str)
        if is_durable:
            atomic.write_text(self.folder / "fork.json", text, private=True)
        else:
            (draft := self.folder / "fork.new").write_text(text)
            draft.replace(self.folder / "fork.json")
        return fork


class ForkStore:
    """The forks of one project, from every server. The methods block."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def of_project(cls, paths: Paths, project: Path) -> "ForkStore":
        return cls(paths.forks / project_key(project))

    def new_folder(self) -> Path:
        """Ids sort by the time of their making."""
        folder = private_folder(self.folder) / f"{time.time_ns():x}{secrets.token_hex(2)}"
        for each in (folder, folder / "layers", folder / "origins", folder / "originals"):
            os.mkdir(each, 0o700)
        return folder

    def all(self) -> list[StoredFork]:
        """Live and ended forks, oldest first."""
        return [fork for folder in self._folders() if (fork := _load(folder))]

    def remove(self, fork: StoredFork) -> None:
        fork.forget()  # First, so that nobody reads half a fork.
        remove_tree(fork.folder)

    def remove_expired(self, runtime: str | None = None) -> None:
        """Remove the forks that are past their days, and what a kill has left half made.

        A fork with 0 days goes when its `runtime` ends, or after a day if that was killed.
        """
        for folder in self._folders():
            with suppress(OSError):
                is_settled = folder.stat().st_mtime < time.time() - _SETTLED_SECONDS
                if is_settled and not (folder / "fork.json").exists():
                    with locked_folder(folder):
                        remove_tree(folder)
        for fork in self.all():
            days = fork.record.days or (0 if fork.record.runtime == runtime else 1)
            if fork.last_active <= time.time() - days * _DAY_SECONDS and not fork.is_live:
                self.remove(fork)

    def make_room(self, budget_bytes: float) -> tuple[int, list[StoredFork]]:
        """Remove ended forks until the rest fit the budget: adopted ones first, then the oldest.

        Returns the size of the rest, and the removed forks that had changes of their own left.
        """
        sizes = [(fork, fork.record.size_bytes) for fork in self.all() if fork.record.ended]
        # One that cannot fit by itself must not take the others with it.
        sizes.sort(key=lambda each: (each[1] <= budget_bytes, each[0].record.unadopted > 0))
        lost, total = [], sum(size for _, size in sizes)
        for fork, size in sizes:
            if total <= budget_bytes:
                break
            self.remove(fork)
            total -= size
            lost += [fork] if fork.record.unadopted else []
        return total, lost

    def _folders(self) -> list[Path]:
        try:
            return sorted(self.folder.iterdir())
        except FileNotFoundError:
            return []


def _load(folder: Path) -> StoredFork | None:
    try:
        fields = json.loads((folder / "fork.json").read_bytes())
        if fields.pop("format") != FORMAT:
            return None
        places = fields.pop("places")
        home = places.pop("home")
        folders = {kind: tuple(map(Path, names)) for kind, names in places.items()}
        fields |= {"places": Places(**folders, home=home and Path(home))}
        return StoredFork(folder, ForkRecord(**fields | {"ancestors": tuple(fields["ancestors"])}))
    except (OSError, ValueError, KeyError, TypeError):
        return None
