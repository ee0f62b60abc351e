"""Finds the hosts that requirements, manifests and lock files would have uv download from."""

import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.metadata import parse_email

from recoil.base.safe_files import load_toml, open_regular
from recoil.config.network import Host, parse_host
from recoil.environments.find.workspaces import members
from recoil.environments.manifest.requirement_files import requirement_lines
from recoil.environments.reading import (
    MAX_GENERATED_BYTES,
    Table,
    items,
    path_of_url,
    read_text,
    read_toml,
    strings,
    table,
)
from recoil.errors import ErrorCode, RecoilError

_PORTS = {"http": 80, "https": 443, "ssh": 22, "git": 9418}
# As lenient as uv's parser, which takes any number of slashes or backslashes after the scheme.
_URL = re.compile(r"(?:(?<![\w/-])|(?=\w+:[/\\]))(https?|ssh|git):[/\\]*([^/\\?#\s]+)\S*", re.I)
_OPTION = re.compile(r"(-[rcef]|--(?:requirements?|constraints?|editable|find-links))[\s=]*(.+)")
_LOCATION = re.compile(r"(?:[\w.-]+\s*(?:\[.*?\])?\s*@\s*)?(.+?)(?:\[[^\]]*\])?(?:\s*;.*|\s+--.*)?")
_METADATA_IN_ARCHIVE = re.compile(r"([^/]+/)?(pyproject\.toml|PKG-INFO|METADATA)")
# The keys of [tool.uv] and uv.toml that add requirements to any install.
_UV_REQUIREMENTS = (
    *("override-dependencies", "constraint-dependencies", "build-constraint-dependencies"),
    *("extra-build-dependencies", "dependency-metadata"),
)


def hosts_in(text: str) -> Iterator[Host]:
    """The host and port of each URL in `text`."""
    for scheme, authority in _URL.findall(re.sub(r"[\t\r\n]", "", text)):
        address = authority.rpartition("@")[2].rstrip("\"',;`>)")
        try:
            host = parse_host(address)
        except ValueError:
            cause = f"A requirement's URL has {address[:200]!r} for its host, which is not one."
            raise RecoilError(ErrorCode.PACKAGE_ERROR, cause, "Correct the URL.") from None
        yield Host(host.name, host.port or _PORTS[scheme.lower()])


def strings_in(value: object) -> Iterator[str]:
    """Every string in a TOML value, at any depth."""
    if isinstance(value, str):
        yield value
    for inner in value.values() if isinstance(value, dict) else items(value):
        yield from strings_in(inner)


class NamedHosts:
    """Collects hosts, following includes, local projects and local archives as uv does.

    `found` maps each host to the file that names it. Only files for which `can_read` holds are
    read, since uv can read no others.
    """

    def __init__(self, cwd: Path, can_read: Callable[[Path], bool]) -> None:
        self.found: dict[Host, str] = {}
        # Whether a local project has dependencies that only its build can tell.
        self.is_incomplete = False
        self._cwd = cwd
        self._can_read = can_read
        self._seen: set[Path] = set()

    def add_lines(self, lines: Iterable[str], origin: str, folder: Path | None = None) -> None:
        """Add requirements, or the lines of a requirements file that lies in `folder`."""
        for line in lines:
            self._add_urls(line, origin)
            option = _OPTION.match(line.strip())
            location = _LOCATION.fullmatch(option[2] if option else line.strip())
            if not location or _URL.search(line):
                continue
            named, kind = location[1].strip("'\" "), option[1].lstrip("-")[0] if option else ""
            path = _as_path(named)
            # uv takes some relative paths from the file's folder, and some from its own.
            for base in dict.fromkeys((folder or self._cwd, self._cwd)):
                if kind in ("r", "c"):
                    self.add_requirements_file(base / path)
                elif kind == "f":
                    self._add_links(base / path)
                elif kind or re.search(r"[/.]", named):
                    self._add_local(base / path)

    def add_requirements_file(self, file: Path) -> None:
        if file.name == "pyproject.toml":
            self.add_project(file.parent)
        elif text := self._read_once(file):
            self.add_lines(requirement_lines(text), file.name, file.parent)

    def add_project(self, folder: Path) -> None:
        """Add what a project and its workspace's members depend on, and need for their builds."""
        file = folder / "pyproject.toml"
        if self._is_new(file):
            self._add_pyproject(read_toml(file, inside=None), file.name, folder)
            for member in members(file.resolve().parent):
                self.add_project(member)
            self._add_metadata(self._read_once(folder / "PKG-INFO"), "PKG-INFO")
            for listed in folder.glob("*.egg-info/requires.txt"):
                self.add_requirements_file(listed)

    def add_uv_settings(self, settings: Table, origin: str, folder: Path) -> None:
        for section in (settings, table(settings, "pip")):
            requirements = [section.get(key) for key in _UV_REQUIREMENTS]
            self.add_lines(strings_in(requirements), origin, folder)
            self.add_lines((f"-f {x}" for x in strings_in(section.get("find-links"))), origin)

    def add_lock(self, packages: Iterable[Table], folder: Path) -> None:
        """Add the entries of a uv.lock that come from a URL, a repository or a local path."""
        for package in packages:
            source = table(package, "source")
            if "registry" not in source:
                self._add_sources([source, package.get("sdist"), package.get("wheels")], folder)

    def _add_pyproject(self, pyproject: Table, origin: str, folder: Path) -> None:
        project, uv = table(pyproject, "project"), table(pyproject, "tool", "uv")
        requirements = [
            project.get("dependencies"),
            project.get("optional-dependencies"),
            pyproject.get("dependency-groups"),
            table(pyproject, "build-system").get("requires"),
            uv.get("dev-dependencies"),
        ]
        is_dynamic = any("dependencies" in name for name in strings(project.get("dynamic")))
        self.is_incomplete |= is_dynamic or not project
        self.add_lines(strings_in(requirements), origin, folder)
        self.add_uv_settings(uv, origin, folder)
        indexes = [table(index).get("url") for index in items(uv.get("index"))]
        self._add_sources([uv.get("sources"), indexes], folder, origin)

    def _add_sources(self, sources: object, folder: Path, origin: str = "uv.lock") -> None:
        for text in strings_in(sources):
            if _URL.search(re.sub(r"[\t\r\n]", "", text)):
                self._add_urls(text, origin)
            else:
                self._add_local(folder / _as_path(text))

    def _add_local(self, path: Path) -> None:
        if os.path.isdir(path):
            self.add_project(path)
        elif os.path.isfile(path) and self._is_new(path):
            self.is_incomplete |= path.suffix != ".whl"
            # uv reports an archive that is damaged.
            with suppress(OSError, ValueError, EOFError, zlib.error, tarfile.TarError):
                for name, text in _metadata_files(path):
                    if name.endswith(".toml"):
                        self._add_pyproject(load_toml(text), path.name, path.parent)
                    else:
                        self._add_metadata(text, path.name)

    def _add_links(self, place: Path) -> None:
        """Add a local page of links, or the build requirements of a folder of archives."""
        if os.path.isdir(place) and self._is_new(place):
            for archive in place.iterdir():
                if archive.suffix != ".whl" and archive.is_file():
                    self._add_local(archive)
        elif os.path.isfile(place):
            for link in re.findall(r"""href\s*=\s*["']?([^"'>]+)""", self._read_once(place), re.I):
                self._add_urls(link, place.name)

    def _add_metadata(self, text: str, origin: str) -> None:
        self.add_lines(parse_email(text)[0].get("requires_dist", ()), origin)

    def _add_urls(self, text: str, origin: str) -> None:
        for host in hosts_in(text):
            self.found.setdefault(host, origin)

    def _read_once(self, file: Path) -> str:
        is_new = self._is_new(file)
        return (read_text(file, inside=None, limit=MAX_GENERATED_BYTES) or "") if is_new else ""

    def _is_new(self, path: Path) -> bool:
        if "\0" in str(path):
            return False
        real = Path(os.path.realpath(path))
        is_new = real not in self._seen and self._can_read(real)
        self._seen.add(real)
        return is_new


def _as_path(location: str) -> Path:
    if location.startswith("git+file:"):
        location = location.removeprefix("git+").partition("@")[0]
    return path_of_url(location) if location.startswith("file:") else Path(location)


def _metadata_files(archive: Path) -> Iterator[tuple[str, str]]:
    """The name and text of each file that declares the dependencies of a wheel or an sdist."""
    with open(open_regular(archive.resolve()), "rb") as file:
        if zipfile.is_zipfile(file):
            with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as zipped:
                for name in filter(_METADATA_IN_ARCHIVE.fullmatch, zipped.namelist()):
                    with zipped.open(name) as member:
                        yield name, member.read(MAX_GENERATED_BYTES).decode(errors="replace")
            return
        file.seek(0)
        with tarfile.open(fileobj=file, mode="r|*") as tar:
            for entry in tar:
                is_wanted = entry.isfile() and _METADATA_IN_ARCHIVE.fullmatch(entry.name)
                if is_wanted and (packed := tar.extractfile(entry)):
                    yield entry.name, packed.read(MAX_GENERATED_BYTES).decode(errors="replace")
