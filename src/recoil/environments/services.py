"""What the environment code needs from a runtime, and how it runs programs in the sandbox."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from recoil.base.paths import Paths, private_folder
from recoil.config import Configuration, Settings
from recoil.masking import Masker
from recoil.processes.launch import Completed
from recoil.processes.launcher import Launcher
from recoil.sandbox.access import Access
from recoil.sandbox.layout import Level, level_of

Progress = Callable[[str], None] | None

_OWN_FOLDERS = ("HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "APPDATA")


@dataclass(frozen=True)
class EnvironmentServices:
    """The settings, sandbox access, launcher and masker of one runtime."""

    configuration: Configuration
    access: Access
    launcher: Launcher
    masker: Masker
    # Shows progress to the caller of the work in hand.
    say: Callable[[str], None] = lambda text: None

    @property
    def paths(self) -> Paths:
        return self.configuration.paths

    @property
    def settings(self) -> Settings:
        return self.configuration.settings

    @property
    def code_has_network(self) -> bool:
        return self.settings.network == "on" or self.settings.sandbox == "off"

    def code_can_write(self, path: Path) -> bool:
        policy = self.access.policy()
        writable = dict.fromkeys(policy.write, Level.WRITE)
        return level_of(path, writable | dict.fromkeys(policy.hidden, Level.HIDDEN)) == Level.WRITE

    def reporting(self, on_output: Progress) -> Self:
        return replace(self, say=on_output) if on_output else self

    async def run(
        self,
        argv: Sequence[str | Path],
        *,
        read: Iterable[Path],
        write: Iterable[Path] = (),
        online: bool = False,
        variables: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        **options: Any,
    ) -> Completed:
        """Run a program with code's own policy, plus the rights that the arguments add."""
        policy = self.access.policy(read=read, write=write)
        return await self.launcher.run(
            argv,
            policy=replace(policy, network="on") if online else policy,
            variables=variables or self.access.variables(),
            cwd=cwd or self.settings.project,
            **options,
        )

    def complaint(self, done: Completed) -> str:
        """The masked end of a failed program's error output, or else its exit code."""
        return self.masker.mask(done.stderr).strip()[-500:] or f"exit code {done.exit_code}"

    def installer_folder(self, name: str) -> Path:
        """A folder in the owner's cache that no session may write to."""
        return private_folder(self.paths.cache / "installers" / name)

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        """A folder for one installer process, which no other code can reach."""
        runs = self.installer_folder("runs")
        with tempfile.TemporaryDirectory(dir=runs, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def installer_variables(self, scratch: Path) -> dict[str, str]:
        """The sandbox's variables, with no program or settings taken from where code can write."""
        own = dict.fromkeys(_OWN_FOLDERS, str(scratch))
        own |= {"PATH": self.search_path(), "NO_COLOR": "1"}
        return self.access.inherited_variables() | own

    def search_path(self) -> str:
        """The server's PATH without the folders where code could plant a program."""
        folders = (Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry))
        return os.pathsep.join(str(f) for f in folders if not self.code_can_write(f.resolve()))
