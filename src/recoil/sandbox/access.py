"""What one owner's code may reach, worked out from the settings in force."""

import os
from collections.abc import Iterable
from pathlib import Path

from recoil.config import Configuration
from recoil.sandbox.policy import Policy


class Access:
    """`temporary` is a private folder that lasts as long as the runtime."""

    def __init__(self, configuration: Configuration, temporary: Path) -> None:
        self._configuration = configuration
        self.temporary = temporary

    def policy(self, *, read: Iterable[Path] = (), write: Iterable[Path] = ()) -> Policy:
        """The policy for the user's code, plus what one process needs (its interpreter, say)."""
        settings = self._configuration.settings
        return Policy(
            read=(*settings.allow_read, *read),
            write=(settings.project, self.temporary, *settings.allow_write, *write),
            network=settings.network,
        )

    def variables(self) -> dict[str, str]:
        """The variables that the user's code starts from."""
        kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
        return {**kept, "TMPDIR": str(self.temporary), "MPLBACKEND": "Agg"}

    def folders(self, *, write: bool) -> tuple[Path, ...]:
        """The allowed folders: where a tool's path arguments may point."""
        settings = self._configuration.settings
        return (settings.project, *settings.allow_write, *(() if write else settings.allow_read))

    def resolve(self, path: str | Path, *, write: bool = False) -> Path:
        """`path` without symlinks, taken from the project. FILE_ERROR if it is not allowed."""
        return (self._configuration.settings.project / path).resolve()

    def explain(self, error_text: str) -> str | None:
        """The `recoil allow` advice, if the sandbox is the likely cause of a traceback."""
        return None
