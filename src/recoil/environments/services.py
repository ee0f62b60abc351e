"""The parts of a runtime that work on environments needs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from recoil.base.paths import Paths, private_folder
from recoil.config import Configuration
from recoil.masking import Masker
from recoil.processes.launcher import Launcher
from recoil.sandbox.access import Access
from recoil.sandbox.layout import Level, level_of

Progress = Callable[[str], None] | None


@dataclass(frozen=True)
class EnvironmentServices:
    configuration: Configuration
    access: Access
    launcher: Launcher
    masker: Masker

    @property
    def paths(self) -> Paths:
        return self.configuration.paths

    @property
    def code_has_network(self) -> bool:
        settings = self.configuration.settings
        return settings.network == "on" or settings.sandbox == "off"

    def installer_folder(self, name: str) -> Path:
        """A folder in the owner's cache that no session may write to."""
        return private_folder(self.paths.cache / "installers" / name)

    def code_can_write(self, path: Path) -> bool:
        policy = self.access.policy()
        levels = dict.fromkeys(policy.write, Level.WRITE) | dict.fromkeys(
            policy.hidden, Level.HIDDEN
        )
        return level_of(path, levels) == Level.WRITE

    def search_path(self) -> str:
        """The server's PATH without the folders where code could plant a program."""
        folders = (Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry))
        return os.pathsep.join(str(f) for f in folders if not self.code_can_write(f.resolve()))
