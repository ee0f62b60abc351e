"""Changes that a comparison finds in a step's window, but that others may have made."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from recoil.file_undo.compare.differences import Difference
from recoil.file_undo.compare.windows import Reach, Window
from recoil.file_undo.disk import Disk, name_of
from recoil.file_undo.holders import Holders
from recoil.file_undo.net import Node, net_nodes
from recoil.file_undo.steps import Entry
from recoil.file_undo.store import indexing
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.index import Index
from recoil.file_undo.store.journal import read_journal
from recoil.file_undo.versions import is_file, same

# A way back makes its entries while it prepares, which can be well before it changes a file.
_PREPARING_NANOSECONDS = 60 * 1_000_000_000
_JIFFY_SECONDS = 0.01
_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3", ".duckdb")


def without_recorded(
    changes: list[Difference], since: int, folder: HistoryFolder, disk: Disk, index: Index
) -> list[Difference]:
    """Leave out the changes that are on record already, such as a revert's or a stopped call's."""
    entries = index.entries_after(since - _PREPARING_NANOSECONDS)
    for journal in filter(None, map(read_journal, folder.journal_files())):
        indexing.observe_pending(journal, disk, is_live=True)
        entries += [each for each in journal.entries.values() if each.time > since]
    nodes = net_nodes(each for each in entries if not each.is_shared)
    by_path = {node.path: node for node in nodes if node.entries}
    later = net_nodes(each for each in entries if each.time > since)
    renames = {(node.old_path, node.path) for node in later if node.is_moved}
    return [
        each
        for each in changes
        if (each.entry.path, each.entry.moved_to) not in renames
        and not _ends_with(by_path.get(each.entry.path), each.entry, since)
    ]


def _ends_with(node: Node | None, found: Entry, since: int) -> bool:
    """Whether the recorded changes to a path lead to the very version that was found."""
    if node is None or found.moved_to or not same(node.after, found.after):
        return False
    if node.after and found.after and is_file(found.after):
        return (node.after.stamp, node.after.touched) == (found.after.stamp, found.after.touched)
    return node.entries[-1].time > since


def credit_programs(assigned: dict[Window, list[Difference]], window: Window) -> None:
    """Lift the mark `shared` from the changes that the window's programs have surely made."""
    if window.programs:
        changes = [
            change
            for each, own in assigned.items()
            if each is window or (each.reach is Reach.TIMED and each.pids == window.pids)
            for change in own
            if each.claim_on(change.entry.path) is None
        ]
        for change in window.programs.surely_made(changes):
            change.entry.is_shared = False


def mark_shared(changes: Sequence[Difference], window: Window) -> None:
    """Mark the files that a program from before the window has open for writing.

    Also mark what others have written to the open files of an idle kernel.
    """
    if window.reach is Reach.PROGRAMS:
        return  # Its own programs are older than the window, and may have left the kernel.
    if window.is_idle:
        _mark_writes_to_open_files([each.entry for each in changes], window)
    written = [each.entry for each in changes if _may_have_writer(each)]
    holders = Holders({name_of(entry.path) for entry in written})
    for entry in written:
        assert entry.after
        pids = {each.pid for each in holders.anywhere(entry.after.inode)}
        entry.is_shared |= any(_is_older(pid, window) for pid in pids - {*window.pids})


def _may_have_writer(change: Difference) -> bool:
    entry = change.entry
    if not (entry.before and is_file(entry.after)):
        return False
    if change.has_writer is None:  # Searching all processes is slow there, so only likely files.
        return entry.is_appended or entry.is_database_log or entry.path.endswith(_DATABASE_SUFFIXES)
    return change.has_writer


def has_one_thread(pid: int) -> bool:
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).num_threads() == 1
    return False


def _mark_writes_to_open_files(entries: Sequence[Entry], window: Window) -> None:
    """An idle kernel writes only when it closes a file: its buffer, or a database's log."""
    holders = Holders({name_of(entry.path) for entry in entries})
    for entry in entries:
        before, after = entry.before, entry.after
        is_replaced = not (before and after and before.file_id == after.file_id)
        is_open = bool(after and holders.among(window.pids, after.inode))
        if is_open or (is_replaced and not entry.is_database_log):
            entry.is_shared = entry.is_incidental = True


def _is_older(pid: int, window: Window) -> bool:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        is_own = any(parent.pid in window.pids for parent in process.parents())
        return not is_own and process.create_time() + _boot_time_error() < window.began / 1e9
    return False


def _boot_time_error() -> float:
    """By how much psutil's start times are early. Linux gives its boot time in whole seconds."""
    import psutil

    if sys.platform != "linux":
        return 0
    return (
        time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time() + _JIFFY_SECONDS
    )
