"""What callers may count on in a session, whether it runs on this machine or on a cluster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from recoil.model.results import Progress, Result, SessionInfo, Variables
from recoil.sessions.cell import DEFAULT_TIMEOUT_SECONDS, Cell
from recoil.sessions.history import Entry


class Pollable(Protocol):
    """A session, or a script or other job."""

    name: str
    closed: bool
    last_used: float

    @property
    def busy(self) -> bool: ...

    async def info(self) -> SessionInfo: ...

    async def poll(
        self,
        cell: int | None = None,
        *,
        wait: float | None = None,
        timeout: float | None = None,
        stdin: str | None = None,
        on_progress: Progress | None = None,
    ) -> Result:
        """Wait again for `cell`, or else the current one, and return what is new."""

    async def interrupt(self, cell: int | None = None) -> Result:
        """Stop `cell`, or else the running cell and the queue."""

    async def output(self, cell: int | None = None, offset: int = 0) -> Result:
        """A page of the full output of `cell`, or else of the current one."""

    async def close(self) -> None: ...


class Session(Pollable, Protocol):
    """Get one from `Runtime.create_session`. Every refusal is a `RecoilError`."""

    # Decides which upstream tools the cells to come may call, in place of the settings.
    allowed_tools: Callable[[str, str], bool] | None

    @property
    def environment_prefix(self) -> Path | None: ...

    async def start(self) -> None:
        """Start the interpreter now, rather than with the first cell."""

    async def run(
        self,
        code: str,
        *,
        wait: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        stdin: str | None = None,
        on_progress: Progress | None = None,
    ) -> Result:
        """Run a cell. Returns when it ends or prompts, or after `wait`. Cancelling stops it."""

    def submit(self, code: str, timeout: float) -> Cell:
        """The first half of `run`, for a caller that adjusts the cell or reads its transcript."""

    async def first_report(
        self, cell: Cell, wait: float | None, on_progress: Progress | None
    ) -> Result:
        """The second half, which must follow at once."""

    async def news(self) -> Result:
        """What Recoil would otherwise say with the next cell."""

    async def history(self) -> list[Entry]:
        """The cells that led to the present state, oldest first."""

    async def variables(self, name: str | None = None) -> Variables:
        """Each variable in brief, or the one called `name` in detail."""

    async def set_env(self, variables: Mapping[str, str]) -> Result:
        """Set environment variables, now and after a restart."""

    async def restart(self, replay: Sequence[int] = (), *, wait: float | None = None) -> Result:
        """Start empty in the interpreter that is found now, then run `replay`'s cells again."""

    async def undo(self, steps: int = 1) -> Result:
        """Go back to before the last `steps` cells."""

    async def checkpoint(self, name: str) -> Result:
        """Keep the present state under `name`."""

    async def restore(self, name: str) -> Result:
        """Return to the checkpoint called `name`."""

    async def fork(self, name: str) -> "Session":
        """A new, independent session with a copy of the present state."""

    async def save(self, name: str) -> Result:
        """Write the variables to disk under `name`."""

    async def resume(self, name: str) -> Result:
        """Load the variables saved under `name`, over those of the same names."""

    async def export(self, path: str | Path) -> Result:
        """Write the history as a notebook (`.ipynb`) or a script (`.py`)."""


@dataclass(frozen=True)
class SessionSpec:
    """What a session is made from."""

    name: str
    project: Path
    environment: str | None
    env: Mapping[str, str]
    # Gets the error stream, which is otherwise part of the output.
    on_stderr: Callable[[bytes], None] | None


class Placement(Protocol):
    """Where one runtime's sessions run."""

    def add_session(self, spec: SessionSpec) -> Session: ...

    async def close(self) -> None: ...
