"""What one owner's code may reach, worked out from the settings in force."""

import copy
import errno
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from recoil.base import other_root
from recoil.config import Configuration
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import Notice
from recoil.sandbox.advice import advise
from recoil.sandbox.advice.failure import Failure
from recoil.sandbox.advice.remarks import Remarks
from recoil.sandbox.consent import is_too_wide
from recoil.sandbox.layout import Level, is_within, nearest_entry
from recoil.sandbox.network.loopback import Loopback
from recoil.sandbox.policy import Policy
from recoil.sandbox.resolved_access import ResolvedAccess, nearest_existing
from recoil.sandbox.system import real_home
from recoil.sandbox.watcher import Watcher

# No system accepts a longer path, and resolving one costs the square of its length.
MAX_PATH_CHARS = 4096
_TMP = Path("/tmp")


class Access:
    """The paths, variables and policy that one owner's code gets under the current settings.

    `temporary` is a private folder that lasts as long as the runtime.
    """

    def __init__(self, configuration: Configuration, temporary: Path) -> None:
        self._configuration = configuration
        self.temporary = temporary
        # Told of every process's file calls. Set it before the first launch.
        self.watcher: Watcher | None = None
        self.loopback = Loopback()
        # What the user has been asked to allow, whatever they answered.
        self.asked: set[tuple[str, str]] = set()
        self._remarks = Remarks(self.loopback)
        self._kept: ResolvedAccess | None = None
        # In a fork with its own files, the descriptor of the root below which its paths lie.
        self.root: int | None = None

    def below(self, root: int) -> "Access":
        """The same rights, for the files below another root."""
        access = copy.copy(self)
        access.root = root
        return access

    def locate(self, path: Path) -> Path:
        """A name by which the server reaches the file that code knows as `path`.

        Use it only to look at a file's status. To open one, use `open_parent` with `root`.
        """
        if self.root is not None:
            with suppress(OSError):
                path = Path(other_root.real_path(path, self.root))
        return other_root.locate(path, self.root)

    @property
    def temporary_for_server(self) -> Path:
        """The name by which the server reaches the folder that code knows as `temporary`."""
        return other_root.locate(self.temporary, self.root)

    @property
    def private_folders(self) -> tuple[Path, ...]:
        """The real paths of the temporary folder, the private cache and the private home."""
        return self._resolved.private_folders

    @property
    def bytecode_cache(self) -> Path:
        """Where code keeps the bytecode of modules whose own folders are read-only."""
        return Path(self._resolved.variables["RECOIL_BYTECODE_CACHE"])

    @property
    def private_home(self) -> Path:
        return self._resolved.private_home

    def policy(self, *, read: Iterable[Path] = (), write: Iterable[Path] = ()) -> Policy:
        """The policy for the user's code, plus what one process needs (its interpreter, say).

        One that may write more is an installer, which shares nothing else with that code.
        """
        policy = self._resolved.policy
        policy = replace(policy, read=(*policy.read, *read))
        if write:
            return replace(policy, write=(*policy.write, *write), private=())
        return replace(policy, watcher=self.watcher, loopback=self.loopback)

    def variables(self) -> dict[str, str]:
        """The variables that the user's code starts from."""
        return dict(self._resolved.variables)

    def refresh_git_settings(self) -> None:
        """Carry the user's latest edits of their global Git settings into the sandbox."""
        if git_settings := self._resolved.git_settings:
            git_settings.refresh()

    def inherited_variables(self) -> dict[str, str]:
        """Only the server's allowed variables: none that names a folder which code can write to.

        For a process with more rights than the user's code, such as an installer.
        """
        return dict(self._resolved.inherited)

    def folders(self, *, write: bool) -> tuple[Path, ...]:
        """The allowed folders: where a tool's path arguments may point."""
        resolved = self._resolved
        return resolved.writable if write else (*resolved.writable, *resolved.readable)

    def resolve(self, path: str | Path, *, write: bool = False) -> Path:
        """Return the real path of `path`, taken from the project.

        FILE_ERROR if it is not allowed.
        """
        resolved = self._resolved
        real = _real_path(resolved.settings.project, path, self.root)
        entry = nearest_entry(real, resolved.for_tools)
        if entry is None and is_within(real, [_TMP]) and real != _TMP:
            # Under bubblewrap, this is the file that code knows by that name.
            private = _real_path(self.temporary, real.relative_to(_TMP), self.root)
            if self.locate(private).is_file() and is_within(private, [self.temporary]):
                return private
        # Spelled in another case, a hidden folder would pass for part of the one around it.
        if entry is not None and resolved.is_recoils(real) and not resolved.is_recoils(entry):
            entry = None
        if entry is not None and resolved.for_tools[entry] >= (
            Level.WRITE if write else Level.READ
        ):
            if write and ".git" in (part.lower() for part in real.parts[len(entry.parts) :]):
                raise RecoilError(
                    ErrorCode.FILE_ERROR,
                    f"{path} is read-only: Git runs what .git holds outside the sandbox.",
                    "Use git itself, or ask the user to make the change.",
                )
            return real
        if resolved.is_recoils(real):
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"{path} is among Recoil's own files, which no tool can reach.",
                f"Use a path in the project, {resolved.settings.project}.",
            )
        place = nearest_existing(real) if write else real
        if is_too_wide(place) and is_within(real.parent, [real_home()]):
            place = real
        command = resolved.allow_command("write" if write else "read", place)
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"{path} is outside the allowed folders" + (" for writing." if write else "."),
            f"Use a path in the project, {resolved.settings.project}"
            + ("." if is_too_wide(place) else f", or ask the user to run: {command}"),
        )

    def diagnose(
        self, printed: str, cwd: Path | None = None, code: str = "", *, raised: object = None
    ) -> Notice | None:
        """Return advice on what to allow, if the sandbox is the likely cause of an error.

        `raised` is the kernel's details of an exception. `code` is what ran: it may name a host
        where the error does not.
        """
        if self._resolved.settings.sandbox == "off":
            return None
        failure = Failure(cwd or self._resolved.settings.project)
        failure.add_printed(printed)
        failure.add_raised(raised)
        return advise(failure, self._resolved, code)

    def remarks(self, output: str, code: object) -> list[Notice]:
        """Return new notices about files and servers that exist only inside the sandbox."""
        last_write, code = self.watcher.last_write if self.watcher else math.inf, str(code)
        if last_write <= self._remarks.seen_until and "://" not in output and "/tmp/" not in code:
            return []  # The usual case, which must cost next to nothing.
        if self._resolved.settings.sandbox == "off":
            return []
        return list(self._remarks.take(self._resolved, output, code))

    @property
    def _resolved(self) -> ResolvedAccess:
        settings = self._configuration.settings
        if self._kept is None or self._kept.settings is not settings:
            self._kept = ResolvedAccess(settings, self._configuration.paths, self.temporary)
        return self._kept


def _real_path(project: Path, path: str | Path, root: int | None) -> Path:
    if len(str(path)) > MAX_PATH_CHARS:
        raise _unusable(path, "it is too long")
    try:
        real = other_root.real_path(project / os.path.expanduser(path), root)
        # After a loop, realpath leaves the rest of the path unresolved.
        if other_root.real_path(Path(real), root) != real:
            raise _unusable(path, "it leads through a loop of symlinks, or is being changed")
    except ValueError as error:
        raise _unusable(path, "it holds a character that no path can") from error
    except (OSError, RecursionError) as error:
        raise _unusable(path, "its symlinks are too many, or are being changed") from error
    try:
        os.stat(other_root.locate(Path(real), root))
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise _unusable(path, os.strerror(error.errno).lower()) from error
    return Path(real)


def _unusable(path: str | Path, reason: str) -> RecoilError:
    cause = f"{str(path)[:200]!r} is not a usable path: {reason}."
    return RecoilError(ErrorCode.FILE_ERROR, cause, "Give another path.")
