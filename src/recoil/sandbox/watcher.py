"""How another part of the server hears of confined code's system calls before they run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from recoil.sandbox.linux.listener import StoppedCall


@dataclass(frozen=True)
class Trap:
    """A system call to stop at, with its numbers on x86-64 and ARM64.

    With `flags`, an argument's index and some bits, it is stopped only if any of them is set.
    """

    name: str
    numbers: tuple[int | None, int | None]
    flags: tuple[int, int] | None = None


class Watcher(Protocol):
    """An observer of confined code's system calls, which cannot refuse them."""

    # When code last set out to change a file, by `time.monotonic`. Infinite if that is not known.
    last_write: float

    @property
    def traps(self) -> Sequence[Trap]: ...

    def before(self, call: "StoppedCall") -> Callable[[], None] | None:
        """Runs in one thread for each process tree, and then the call goes on.

        Return slow work as a function: it gets a thread of its own, and the call waits for it.
        """

    def unwatched(self, reason: str) -> None:
        """A process tree has started whose calls cannot be stopped."""
