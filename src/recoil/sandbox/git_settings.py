"""The part of the user's global Git settings that applies in the sandbox.

Those settings can hold tokens, so code cannot read them. It gets a generated file with what
decides the contents of a commit: the user's identity, ignores, attributes and filters.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from recoil.base import atomic
from recoil.config.files import read_file, stamp
from recoil.errors import RecoilError
from recoil.sandbox.layout import followed, is_within

# What a filter prints in place of running, followed by the file that defines the filter.
HIDDEN_FILTER = "The Recoil sandbox hides the file that defines this Git filter:"

_QUERY = ("config", "--list", "--includes", "--show-scope", "--show-origin", "-z")
# Code can put a pipe where Git expects the repository's settings.
_TIMEOUT_SECONDS = 5
_COPIED = re.compile(
    r"user\.(name|email)|core\.(autocrlf|eol|safecrlf)|init\.defaultbranch"
    r"|pull\.(rebase|ff)|merge\.ff|filter\..+\.required"
)
_FILTER_COMMAND = re.compile(r"filter\.(.+)\.(clean|smudge|process)")
# A command with other arguments may hold a key, or the very text that it is there to remove.
_PLAIN_COMMAND = re.compile(r"[\w./-]+|git[- ]lfs( [a-z%-]+)+")
# Each setting that names a file of patterns, with that file's default name.
_PATTERN_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}


class _Setting(NamedTuple):
    scope: str
    file: Path
    key: str
    value: str


class GitSettings:
    """Writes the generated file into `cache`, and writes it again when its sources change."""

    def __init__(
        self,
        project: Path,
        cache: Path,
        writable: Sequence[Path],
        can_read: Callable[[Path], bool],
    ) -> None:
        self.file = cache / "gitconfig"
        self._project = project
        self._writable = writable
        self._can_read = can_read
        self._stamps: dict[str, object] = {}
        self._write()

    def refresh(self) -> None:
        if list(map(stamp, self._stamps)) != list(self._stamps.values()):
            with suppress(OSError):
                self._write()

    def _write(self) -> None:
        self._stamps = {}
        own_files = [self._watched(file) for file in _global_files()]
        settings = list(self._query())
        entries = [("include.path", str(file)) for file in own_files if self._can_read(file)]
        own = [setting for setting in settings if setting.scope == "global"]
        for setting in own:
            self._watched(setting.file)
            if _COPIED.fullmatch(setting.key):
                entries.append((setting.key, setting.value))
        entries += self._filters(own, {setting.key for setting in settings})
        values = {s.key: s.value for s in settings if s.scope in ("system", "global")}
        for key, name in _PATTERN_FILES.items():
            source = Path(os.path.expanduser(values.get(key, _user_folder() / name)))
            entries.append((key, str(self._share(source, f"git{name}"))))
        with atomic.replacing(self.file, private=True) as file:
            file.write(os.fsencode("".join(_format(*entry) for entry in entries)))

    def _watched(self, file: Path) -> Path:
        self._stamps.setdefault(str(file), stamp(str(file)))
        return file

    def _query(self) -> Iterator[_Setting]:
        """Every setting that the user's Git has in the project, weakest first."""
        # This Git runs outside the sandbox, so it must not be one that code has planted.
        folders = (os.path.realpath(folder) for folder in os.get_exec_path())
        trusted = (name for name in folders if not is_within(Path(name), self._writable))
        if not (git := shutil.which("git", path=os.pathsep.join(trusted))):
            return
        with suppress(OSError, subprocess.TimeoutExpired):
            listing = subprocess.run(
                (git, *_QUERY),
                cwd=self._project,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            ).stdout
            fields = iter(os.fsdecode(listing).split("\0"))
            for scope, origin, entry in zip(fields, fields, fields, strict=False):
                key, has_value, value = entry.partition("\n")
                file = Path(origin.removeprefix("file:"))
                yield _Setting(scope, file, key, value if has_value else "true")

    def _filters(self, own: list[_Setting], keys: set[str]) -> Iterator[tuple[str, str]]:
        """The filters of hidden files. Each must run, or Git would commit the unfiltered text."""
        for setting in own:
            command = _FILTER_COMMAND.fullmatch(setting.key)
            if not command or not setting.value:
                continue
            if self._can_read(setting.file) or _PLAIN_COMMAND.fullmatch(setting.value):
                yield setting.key, setting.value
            else:
                name = re.sub("['%]", "?", str(setting.file))
                yield setting.key, f"echo '{HIDDEN_FILTER} {name}' >&2; false"
            prefix = f"filter.{command[1]}"
            yield f"{prefix}.required", "true"
            # A required filter needs a command for both directions.
            missing = {f"{prefix}.clean", f"{prefix}.smudge"} - keys
            yield from ((key, "cat") for key in sorted(missing))

    def _share(self, source: Path, name: str) -> Path:
        """A path by which code can read a file of patterns: its own, or that of a copy."""
        if not source.is_absolute() or self._can_read(source):
            return source
        content = None
        # Through a symlink that code planted, this would copy any of the user's files.
        for real, _ in followed([self._watched(source)], self._writable):
            with suppress(RecoilError):
                content = read_file(real)
        with atomic.replacing(copy := self.file.with_name(name), private=True) as file:
            file.write(content or b"")
        return copy


def link_user_folder(config_home: Path) -> None:
    """Let Git find the user's `~/.config/git`, although code has its own `XDG_CONFIG_HOME`."""
    with suppress(OSError):
        config_home.mkdir(exist_ok=True)
        if not config_home.is_symlink():
            (config_home / "git").symlink_to(_user_folder())


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")


def _global_files() -> list[Path]:
    if chosen := os.environ.get("GIT_CONFIG_GLOBAL"):
        return [Path(chosen)]
    return [_user_folder() / "config", Path(os.path.expanduser("~/.gitconfig"))]


def _format(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    header = f"{section} {_quoted(subsection)}" if subsection else section
    return f"[{header}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
