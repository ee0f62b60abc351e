"""Everything that follows from one version of the settings, worked out once."""

import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from recoil.base.paths import Paths, private_folder, project_key
from recoil.config import Settings
from recoil.config.files import FILE_NAME
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox import base_env, git
from recoil.sandbox.git_settings import GitSettings, link_user_folder
from recoil.sandbox.layout import Level, is_within, is_within_any_case, level_of, prune
from recoil.sandbox.policy import Policy
from recoil.sandbox.system import SYSTEM_FOLDERS, real_home

CACHE_VERSION = 1
# Each has a private folder of its own, since allowed paths often lie under these.
_IN_HOME = ("", ".cache", ".config", ".local", ".local/share", ".local/state")


class ResolvedAccess:
    """The policy, the variables and the levels of access for one version of the settings."""

    def __init__(self, settings: Settings, paths: Paths, temporary: Path) -> None:
        self.settings = settings
        self.paths = paths
        self.temporary = temporary
        self.writable = (settings.project, *self._unsealed(settings.allow_write))
        self.readable = self._unsealed(settings.allow_read)
        key = project_key(settings.project)
        cache = _private_cache(paths, key)
        home = real_home()
        private = {
            home / name: _private_cache(paths, f"{key}-home{name.replace('/', '-')}")
            for name in _IN_HOME
        }
        self.private_home = private[home]
        # The folders that code writes to, and that are none of the user's.
        self.private_folders = (temporary, cache, *private.values())
        private = {} if home == home.parent else private
        private[Path(os.path.realpath("/tmp"))] = temporary
        writable = (*self.writable, temporary, cache)
        repository, contents = git.worktree_folders(settings.project, writable)
        certificates = [Path(os.environ.get(name, "")) for name in base_env.CERTIFICATES]
        hidden: tuple[Path, ...]
        hidden = (paths.config, paths.audit, _shared(paths.data), _shared(paths.cache))
        if (settings_file := paths.config / FILE_NAME).is_symlink() and settings_file.exists():
            hidden += (settings_file.resolve(),)  # Users link it from a repository of dotfiles.
        self.policy = Policy(
            read=(
                *self.readable,
                *repository,
                *dict.fromkeys(filter(Path.is_absolute, certificates)),
            ),
            write=(*writable, *contents),
            hidden=tuple(dict.fromkeys(hidden)),
            sockets=self._unsealed(settings.allow_socket),
            network=settings.network,
            gpu=settings.gpu,
            private=tuple(private.items()),
        )
        self.for_tools = self._levels(self.readable, (*self.writable, temporary.resolve()))
        self.for_code = self._levels((*SYSTEM_FOLDERS, *self.policy.read), self.policy.write)
        self.inherited = base_env.inherited(settings, self._can_read)
        self.git_settings: GitSettings | None = None
        self.variables = (
            self.inherited
            | base_env.redirected(temporary, cache)
            | base_env.for_models(settings, self._can_read)
            | self._git_variables(cache)
            | base_env.passed(settings)
        )

    def is_recoils(self, path: Path) -> bool:
        return is_within_any_case(path, self.policy.hidden)

    def allow_command(self, kind: str, value: object) -> str:
        project = str(self.settings.project)
        return shlex.join(("recoil", "allow", kind, str(value), "--project", project))

    def _unsealed(self, paths: Iterable[Path]) -> tuple[Path, ...]:
        """`paths` without Recoil's settings, tokens, logs, saves and sockets, which stay closed."""
        own = self.paths
        records = (own.saves, own.history, own.data / "file-history", own.data / "runtimes")
        sealed = (own.config, own.audit, own.forks, *records)
        # On macOS the settings and the data share a folder.
        usable = (own.workspace, own.environments)
        return tuple(
            path
            for path in paths
            if is_within(path, usable) or not is_within_any_case(path, sealed)
        )

    def _levels(self, read: Iterable[Path], write: Iterable[Path]) -> dict[Path, Level]:
        # The settings' paths are real already; resolving them again would follow a planted link.
        wanted = dict.fromkeys(read, Level.READ) | dict.fromkeys(write, Level.WRITE)
        return prune(wanted | dict.fromkeys(self.policy.hidden, Level.HIDDEN))

    def _git_variables(self, cache: Path) -> dict[str, str]:
        """Point Git at the user's settings, or at the part of them that code may see."""
        if self.settings.http:
            return {}
        if self.settings.sandbox == "off":
            link_user_folder(cache / "config")
            return {}
        own = real_home() / ".gitconfig"
        if level_of(own, self.for_code) == Level.WRITE:
            link_user_folder(cache / "config")
            return {"GIT_CONFIG_GLOBAL": str(own)}
        with suppress(OSError):
            project, writable = self.settings.project, self.policy.write
            self.git_settings = GitSettings(project, cache, writable, self._can_read)
            return {"GIT_CONFIG_GLOBAL": str(self.git_settings.file)}
        return {}

    def _can_read(self, path: Path) -> bool:
        level = level_of(Path(os.path.realpath(path)), self.for_code)
        return self.settings.sandbox == "off" or level != Level.HIDDEN


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if os.path.exists(place))


def _private_cache(paths: Paths, name: str) -> Path:
    """Create the sandbox's cache folder of this name.

    One for each project, or code in one could plant bytecode for another's wider policy.
    """
    try:
        return private_folder(paths.cache / f"sandbox-{CACHE_VERSION}" / name)
    except OSError as error:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"Recoil cannot create its cache in {paths.cache}: {error.strerror}.",
            "Set RECOIL_HOME to a folder that you can write to.",
        ) from error


def _shared(folder: Path) -> Path:
    """The folder that holds every owner's files, given one owner's."""
    return folder.parent.parent if folder.parent.name == "owners" else folder
