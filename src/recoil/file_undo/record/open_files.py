"""Files that a step has open: whether they still are, and whether another program wrote too."""

import os
import select
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from recoil.file_undo.descriptors import close_file
from recoil.file_undo.disk import FileSystem, file_system_of
from recoil.file_undo.holders import Holders


class Relation(Enum):
    """What a process is to the step that is being recorded."""

    OWN = auto()
    # The kernel of the same session, between cells.
    IDLE_KERNEL = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Processes:
    """How to tell one recorder's processes from others."""

    # Those that most likely hold its files, and whose mappings are searched too.
    likely: Callable[[], list[int]]
    relation: Callable[[int], Relation]
    # Whether every open by them is heard of, so that any other open is someone else's.
    hears_all_opens: Callable[[], bool]


class OpenFile:
    """A file that a step has opened for writing. It takes ownership of the descriptor `file`.

    The server reads through that one descriptor, so its own reads are not taken for anyone's.
    """

    def __init__(self, file: int, processes: Processes, *, is_new: bool) -> None:
        self.file = file
        self.inode = os.fstat(file).st_ino
        self.file_system = file_system_of(file)
        # How often the step has opened the file for writing since the last `check`.
        self.own_opens = 0
        # Whether a job or an edit of the same session has written to it since then.
        self.was_visited = False
        self._processes = processes
        self._watch = _Watch(file) if processes.hears_all_opens() and _notifier() else None
        self._own_descriptors = self._closes_to_come = 0
        self._has_others = False
        # Nobody else can have opened a file that the step has only just made.
        self._needs_search = not is_new

    def check(self, has_writer: bool | None, holders: Holders, opener: int) -> tuple[bool, bool]:
        """Whether the step still has the file open, and whether another program had it open too.

        The second answer covers the time since the last check.
        """
        opens, closes = self._watch.take() if self._watch else (0, 0)
        had_descriptors, had_others = self._own_descriptors, self._has_others
        if has_writer is False and self.file_system is not FileSystem.OVERLAY:
            self._own_descriptors, self._has_others = 0, False
        else:
            self._search(holders, opener, everywhere=self._needs_search or bool(opens or closes))
        if self.own_opens:
            own_closes = self.own_opens + had_descriptors - min(self._own_descriptors, 1)
        else:
            own_closes = max(0, had_descriptors - self._own_descriptors)
        # A thread can close the file, or finish opening it, between the count and the search.
        expected = own_closes + self._closes_to_come
        # An open that empties a file can take long, and has no descriptor until it returns.
        is_opening = has_writer and not (self._own_descriptors or self._has_others)
        self._closes_to_come = max(0, (expected if is_opening else own_closes) - closes)
        self.own_opens = 0
        return self._own_descriptors > 0, had_others or self._has_others or closes > expected

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        close_file(self.file)

    def _search(self, holders: Holders, opener: int, *, everywhere: bool) -> None:
        own = holders.among(filter(None, {opener, *self._processes.likely()}), self.inode)
        if everywhere or not own:
            found = holders.anywhere(self.inode, os.fstat(self.file).st_dev)
            relations = {pid: self._processes.relation(pid) for pid in {each.pid for each in found}}
            own += [each for each in found if relations[each.pid] is Relation.OWN]
            self._has_others = Relation.OTHER in relations.values()
            self._needs_search = False
        # A checkpoint that has just been forked repeats the kernel's descriptors.
        self._own_descriptors = len({each.descriptor for each in own})


class _Notifier:
    """The process's one inotify instance. It counts opens, and closes by writers, for each file."""

    def __init__(self) -> None:
        from inotify_simple import INotify, flags

        self.inotify = INotify(nonblocking=True)
        self.lock = threading.Lock()
        self.users = Counter[int]()
        self.opens, self.closes = Counter[int](), Counter[int]()
        self.mask, self._open = flags.OPEN | flags.CLOSE_WRITE, flags.OPEN
        # inotify merges equal events that follow each other unread, so they are read at once.
        threading.Thread(target=self._keep_reading, name="recoil-inotify", daemon=True).start()

    def read(self) -> None:
        """Count the events that are waiting. The caller holds the lock."""
        for event in self.inotify.read(timeout=0):
            if event.wd in self.users and event.mask & self.mask:
                (self.opens if event.mask & self._open else self.closes)[event.wd] += 1

    def _keep_reading(self) -> None:
        waiting = select.poll()
        waiting.register(self.inotify, select.POLLIN)
        while waiting.poll():
            with self.lock:
                self.read()


@cache
def _notifier() -> _Notifier | None:
    """None outside Linux, and for a user who has run out of inotify instances."""
    with suppress(OSError):
        return _Notifier() if sys.platform == "linux" else None
    return None


class _Watch:
    """The events of one file."""

    def __init__(self, file: int) -> None:
        notifier = _notifier()
        assert notifier
        self._notifier, self._id, self._seen = notifier, -1, (0, 0)
        with notifier.lock, suppress(OSError):
            notifier.read()
            self._id = notifier.inotify.add_watch(f"/proc/self/fd/{file}", notifier.mask)
            notifier.users[self._id] += 1
            self._seen = notifier.opens[self._id], notifier.closes[self._id]

    def take(self) -> tuple[int, int]:
        """How many opens, and closes by writers, there have been since the last call."""
        notifier, (opens, closes) = self._notifier, self._seen
        with notifier.lock:
            notifier.read()
            self._seen = notifier.opens[self._id], notifier.closes[self._id]
        return self._seen[0] - opens, self._seen[1] - closes

    def close(self) -> None:
        notifier = self._notifier
        with notifier.lock, suppress(OSError):
            notifier.users[self._id] -= 1
            if notifier.users[self._id] <= 0:
                del notifier.users[self._id], notifier.opens[self._id], notifier.closes[self._id]
                notifier.inotify.rm_watch(self._id)
