"""The files of forks that have ended: which are kept, and what is left to adopt in them."""

from contextlib import suppress
from dataclasses import replace

from recoil.errors import RecoilError
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.versions import is_folder, same
from recoil.forks.changes import ForkChange, listed_changes
from recoil.forks.places import Place
from recoil.forks.stored import ForkStore, StoredFork
from recoil.forks.upper_layers import remove_tree


def list_forks(store: ForkStore) -> list[StoredFork]:
    """A project's live forks and kept ones, oldest first. It needs no server, and blocks.

    A fork has ended if `record.ended` is set. `record.ancestors` are the ids of the forks above it.
    """
    forks = []
    for fork in store.all():
        was_killed = not (fork.record.ended or fork.is_live)
        forks.append(conclude(fork, fork.last_active) if was_killed else fork)
    return list(filter(None, forks))


def conclude(fork: StoredFork, ended: float) -> StoredFork | None:
    """Record that the fork has ended. One that has changed nothing is forgotten, giving None."""
    try:
        changes = [change for change in listed_changes(fork) if change.place is Place.SHARED]
    except RecoilError:  # What cannot be read is kept, and counts as one change.
        return fork.updated(ended=ended, unadopted=1)
    if not changes:
        fork.forget()
        return None
    remove_tree(fork.folder / "history")
    counted = replace(
        fork.record, unadopted=_count_left(fork, changes), size_bytes=fork.count_bytes()
    )
    return StoredFork(fork.folder, counted).updated(ended=ended)


def count_unadopted(fork: StoredFork) -> int:
    """How many changes could be adopted and have not been. A folder counts only if it is empty."""
    return _count_left(fork, listed_changes(fork))


def _count_left(fork: StoredFork, listed: list[ForkChange]) -> int:
    adopted = fork.origins()[-1].adopted
    changes = [
        change
        for change in listed
        if change.place is Place.SHARED
        and not any(same(change.after, version) for version in adopted.get(change.path, ()))
    ]
    parents = {change.path.parent for change in changes}
    return sum(not (is_folder(c.after or c.before) and c.path in parents) for c in changes)


def make_room(store: ForkStore, history: HistoryFolder) -> list[StoredFork]:
    """Fit the kept forks into the history's budget. Returns those that went with changes left.

    They may take what the history does not use, and at least half. The history then has the rest.
    """
    history.create()
    history.reserved, used = 0, history.count_used()
    limit = history.room().limit
    history.reserved, lost = store.make_room(max(limit / 2, limit - used))
    return lost


def remove_expired(store: ForkStore, history: HistoryFolder, ending: str | None = None) -> None:
    """Drop the forks of any project that are past their days. `ending` is a runtime that ends."""
    with suppress(OSError):
        for folder in store.folder.parent.iterdir():
            ForkStore(folder).remove_expired(ending)
        history.reserved = sum(fork.record.size_bytes for fork in list_forks(store))
