"""Loads a project's `.env`, and notices when an edit changes what it sets."""

import copy
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary, proxy

from recoil.base.safe_files import open_regular
from recoil.config.files import stamp
from recoil.environments.reading import read_text
from recoil.environments.services import EnvironmentServices
from recoil.errors import RecoilError
from recoil.masking.dotenv import is_dotenv, learn_from_dotenv
from recoil.model.notices import Notice
from recoil.model.notices import environments as environment_notices
from recoil.sandbox.access import Access

# Linux starts no program with a variable of over 128 KiB, so the whole file stays below that.
MAX_DOTENV_BYTES = 120 * 1024

# Backups, editors' files and encrypted copies, which no program loads.
_NOT_LOADED = re.compile(r".*(~|[._-](bak|backup|old|orig|save|sw.|tmp|enc|gpg|age|vault|keys))")
_BARE_REFERENCE = re.compile(r"(?<![\\$])\$([A-Z_][A-Z\d_]*)\b")
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


@dataclass(frozen=True)
class Loaded:
    """What `.env` sets, and notices of whatever in it was not loaded."""

    variables: Mapping[str, str] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()


class Dotenv:
    """One project's `.env`, laid over the variables `base`.

    `at_launch` is its content when this object was made, and `current()` its content now.
    """

    def __init__(
        self, services: EnvironmentServices, project: Path, base: Mapping[str, str]
    ) -> None:
        self._services = services
        self._project = project
        self._base = base
        self._file = project / ".env"
        self._stamps = self._take_stamps()
        self.at_launch = self._current = self._load()
        self._edited: set[str] = set()
        self._views = WeakKeyDictionary[Access, "Dotenv"]()

    def seen_through(self, access: Access) -> "Dotenv":
        """The same launch, but following the `.env` that `access` leads to, such as a fork's."""
        if access is self._services.access:
            return self
        if access not in self._views:
            view = self._views[access] = copy.copy(self)
            # A proxy, or the view would keep its own key alive.
            view._services = replace(self._services, access=proxy(access))
            view._stamps, view._edited = (), set(self._edited)
        return self._views[access]

    def current(self) -> Loaded:
        """The same object for as long as the content is the same. It costs one or two stats."""
        if (stamps := self._take_stamps()) != self._stamps:
            self._stamps = stamps
            if (loaded := self._load()) != self._current:
                self._edited.update(changed_names(self._current, loaded))
                self._current = loaded
        return self._current

    def edits(self) -> dict[str, str | None]:
        """The present value of each variable that an edit has ever changed. None unsets it."""
        now = self._current.variables
        return {name: now.get(name, self._base.get(name)) for name in self._edited}

    def without(self, variables: Mapping[str, str]) -> dict[str, str]:
        """`variables` as they would be had `at_launch` not been laid over them."""
        own = self.at_launch.variables
        restored = {name: self._base[name] for name in own if name in self._base}
        return {name: value for name, value in variables.items() if name not in own} | restored

    def _take_stamps(self) -> tuple[object, ...]:
        # The folder's stamp changes when a file such as `.env.local` comes or goes.
        locate = self._services.access.locate
        own = stamp(str(locate(self._file)))
        return own, own and stamp(str(locate(self._project)))

    def _load(self) -> Loaded:
        file = self._services.access.locate(self._file)
        if not os.path.lexists(file) or os.path.isdir(file):
            return Loaded()
        loaded, mode = self._read(), self._services.settings.dotenv
        self._services.masker.learn(loaded.variables)
        others = list(self._other_files())
        if mode == "off":
            return Loaded()
        if mode == "auto" and others and loaded.variables:
            # A loader leaves a variable alone once it is set, so `.env` would beat those files.
            return Loaded({}, (environment_notices.dotenv_layered(files=others[:5]),))
        return loaded

    def _read(self) -> Loaded:
        try:
            real = self._services.access.resolve(self._file)
            text = read_text(real, inside=real.parent, root=self._services.access.root) or ""
        except RecoilError as error:
            unread = environment_notices.dotenv_unread(cause=error.cause, next_step=error.next_step)
            return Loaded({}, (unread,))
        passed = {name for name in self._services.settings.pass_env if self._base.get(name)}
        return _parse(text, {**self._base, "PWD": str(self._project)}, passed)

    def _other_files(self) -> Iterator[str]:
        """The names of files such as `.env.local`. The masker learns their secrets on the way."""
        with suppress(OSError):
            project = self._services.access.locate(self._project)
            for name in sorted(filter(is_dotenv, os.listdir(project))):
                path = project / name
                is_other = path.is_file() and not path.samefile(project / self._file.name)
                if is_other and not _NOT_LOADED.fullmatch(name):
                    with suppress(OSError), open(open_regular(path), "rb") as file:
                        learn_from_dotenv(self._services.masker, name, file)
                    yield name


def changed_names(before: Loaded, after: Loaded) -> list[str]:
    names = before.variables.keys() | after.variables.keys()
    return sorted(n for n in names if before.variables.get(n) != after.variables.get(n))


def _parse(text: str, base: Mapping[str, str], kept: set[str]) -> Loaded:
    """References expand from `base`, never from the server's variables. `kept` are not set."""
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    found, skipped, known, room = {}, [], dict(base), MAX_DOTENV_BYTES
    for name, value, original, failed in parse_stream(io.StringIO(text, newline=None)):
        if failed or (name is not None and not is_settable(name, value or "")):
            blank_lines = original.string[: -len(original.string.lstrip()) or None].count("\n")
            skipped.append(original.line + blank_lines)
        elif name is not None and value is not None and name not in kept:
            if not _SINGLE_QUOTED.match(original.string):
                value = _with_braces(name, value, known)
            pieces = []
            room -= len(name)
            for atom in parse_variables(value):
                pieces.append(atom.resolve(known))
                room -= len(os.fsencode(pieces[-1]))
                if room < 0:
                    kibibytes = MAX_DOTENV_BYTES // 1024
                    return Loaded({}, (environment_notices.dotenv_too_long(kibibytes=kibibytes),))
            found[name] = known[name] = "".join(pieces)
    notices = (environment_notices.dotenv_skipped(lines=skipped[:10]),) if skipped else ()
    return Loaded(found, notices)


def _with_braces(name: str, value: str, known: Mapping[str, str]) -> str:
    """Spell `$PATH` as `${PATH}`, the only form that python-dotenv expands.

    A `$` before anything but a known variable or `name` itself is text, as in a password.
    """

    def spell(reference: re.Match[str]) -> str:
        is_variable = reference[1] in known or reference[1] == name
        return f"${{{reference[1]}}}" if is_variable else reference[0]

    return _BARE_REFERENCE.sub(spell, value)


def is_settable(name: str, value: str) -> bool:
    """Whether the system takes this as a variable."""
    return bool(name) and "=" not in name and "\0" not in name + value
