"""Where Recoil keeps its own files."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import platformdirs


@dataclass(frozen=True)
class Paths:
    """Recoil's folders for settings, data, caches and the audit log."""

    config: Path
    data: Path
    cache: Path
    audit: Path

    @classmethod
    def locate(cls, home: str | os.PathLike[str] | None = None) -> Self:
        """The folders under `home` or `RECOIL_HOME`, or else in the platform's usual places."""
        if home := home or os.environ.get("RECOIL_HOME"):
            root = Path(home).expanduser().resolve()
            return cls(root / "config", root / "data", root / "cache", root / "audit")
        usual = platformdirs.PlatformDirs("recoil", appauthor=False)
        return cls(
            config=usual.user_config_path.resolve(),
            data=usual.user_data_path.resolve(),
            cache=usual.user_cache_path.resolve(),
            audit=usual.user_log_path.resolve() / "audit",
        )

    def for_owner(self, owner: str) -> Self:
        """The folders of one owner: separate data and caches, but common settings and audit log."""
        return replace(self, data=self.data / "owners" / owner, cache=self.cache / "owners" / owner)

    @property
    def workspace(self) -> Path:
        """The project of a server that was started without one."""
        return self.data / "workspace"

    @property
    def environments(self) -> Path:
        return self.data / "environments"

    @property
    def saves(self) -> Path:
        return self.data / "saves"

    @property
    def history(self) -> Path:
        return self.data / "history"

    @property
    def forks(self) -> Path:
        return self.data / "forks"


def project_key(project: Path) -> str:
    """The name of the folders that hold what Recoil keeps for one project."""
    return hashlib.sha256(os.fsencode(project)).hexdigest()[:16]


def private_folder(path: Path) -> Path:
    """Create `path` if need be, closed to other users."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path
