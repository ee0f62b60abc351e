"""Making checkpoints cheaper: returning freed heap, and copying pages ahead of a cell. Linux only.

A checkpoint shares the kernel's pages until the kernel writes to them, and each first write then
stops to copy a page. A cell that rewrites a large array in place is many times slower for it.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .. import libc
from ..supervise.process_tree import read_small
from ..system import LINUX

# Memory is sampled, and copied, in pieces of this size. Copying one takes about a millisecond.
_PIECE_BYTES = 2 << 20
_SAMPLE_BYTES = 256
# A shorter run of changed pieces is more likely to be reused heap than one array.
_LEAST_BYTES = 64 << 20
_MADV_POPULATE_WRITE = 23  # since Linux 5.14
_PRESENT_BIT = 0x80
# A cell that uses less processor time cannot have freed much.
_LIGHT_CELL_SECONDS = 0.004

_malloc_trim: Any = libc.function("malloc_trim") if LINUX else None
_madvise: Any = libc.function("madvise") if LINUX else None


class _Heap:
    """Returns the C heap's free pages to the system, since a checkpoint would never use them.

    After a heavy cell the checkpoint does that itself, and nobody waits. Before the checkpoint of
    the first light cell the kernel does, so that a run of light cells needs no more of it.
    """

    _is_due_in_copy = _has_garbage = False

    def note_cell(self, processor_seconds: float) -> None:
        is_heavy = bool(_malloc_trim) and processor_seconds > _LIGHT_CELL_SECONDS
        self._has_garbage |= is_heavy
        self._is_due_in_copy = is_heavy

    def trim_kernel(self, *, copy_runs: bool) -> None:
        """Call this before each checkpoint. A copy that never runs cannot trim itself."""
        if self._has_garbage and not (copy_runs and self._is_due_in_copy):
            self._has_garbage = self._is_due_in_copy = False
            _malloc_trim(libc.Long(0))

    def trim_copy(self) -> None:
        if self._is_due_in_copy:
            _malloc_trim(libc.Long(0))


heap = _Heap()


class Rewrites:
    """Finds the large ranges that a cell rewrote in place, by comparing samples of memory."""

    def __init__(self) -> None:
        # The start of each piece that was found rewritten at the last look.
        self.pieces: list[int] = []
        self._samples: dict[int, int] = {}

    def look(self) -> tuple[int, bool]:
        """The bytes rewritten since the last look, and whether that look found most of them too."""
        before, earlier = self._samples, set(self.pieces)
        try:
            self._samples = _take_samples()
        except OSError:
            self._samples = {}
        self.pieces = []
        run: list[int] = []
        changed = [at for at, now in self._samples.items() if before.get(at, now) != now]
        for address in (*changed, 0):
            if run and address != run[-1] + _PIECE_BYTES:
                self.pieces += run if len(run) * _PIECE_BYTES >= _LEAST_BYTES else ()
                run = []
            run.append(address)
        is_repeated = 2 * len(earlier.intersection(self.pieces)) > len(self.pieces)
        return len(self.pieces) * _PIECE_BYTES, is_repeated

    def unshare(self, should_stop: Callable[[], bool]) -> None:
        """Give the kernel its own copy of those ranges, piece by piece until `should_stop`."""
        for address in self.pieces:
            arguments = map(libc.Long, (address, _PIECE_BYTES, _MADV_POPULATE_WRITE))
            if should_stop() or _madvise(*arguments) & 0xFFFFFFFF:
                return


def _take_samples() -> dict[int, int]:
    """A hash of the first bytes of each resident piece of the large private mappings."""
    page = os.sysconf("SC_PAGESIZE")
    resident = page * int(read_small("/proc/self/statm").split()[1]) if _madvise else 0
    if resident < _LEAST_BYTES:
        return {}
    with open("/proc/self/maps", "rb") as listing:
        spans = [line.split()[0] for line in listing if b" rw-p 00000000 00:00 0 " in line]
    samples = {}
    # Through these files, a range that another thread has just unmapped is an error, not a crash.
    with open("/proc/self/pagemap", "rb", 0) as pages, open("/proc/self/mem", "rb", 0) as memory:
        for span in spans:
            start, end = (int(address, 16) for address in span.split(b"-"))
            # One far larger than the process is address space that an allocator has reserved.
            if _LEAST_BYTES <= end - start <= 4 * resident:
                for at in range(
                    start + -start % _PIECE_BYTES, end - _PIECE_BYTES + 1, _PIECE_BYTES
                ):
                    if os.pread(pages.fileno(), 8, at // page * 8)[7] & _PRESENT_BIT:
                        samples[at] = hash(os.pread(memory.fileno(), _SAMPLE_BYTES, at))
    return samples
