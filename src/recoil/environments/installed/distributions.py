"""What is installed in an environment, read from its files. Nothing is imported or run."""

import csv
import json
import os
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from recoil.config import files
from recoil.environments.environment import Environment
from recoil.environments.reading import MAX_GENERATED_BYTES, Table, path_of_url, read_text, table
from recoil.errors import RecoilError

_MODULE_SUFFIXES = (".py", ".so", ".pyd")


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


@dataclass(frozen=True)
class Distribution:
    """An installed package. `metadata` is its .dist-info or .egg-info folder."""

    name: str
    version: str
    metadata: Path

    @cached_property
    def files(self) -> list[str]:
        """The package's files, relative to site-packages."""
        try:
            return [row[0] for row in csv.reader(self.read("RECORD").splitlines()) if row]
        except csv.Error:
            return []

    @cached_property
    def modules(self) -> frozenset[str]:
        """The dotted name of each module and package that it provides."""
        names = set(self.read("top_level.txt").replace("/", ".").split())
        for file in self.files:
            if file.endswith(_MODULE_SUFFIXES):
                *packages, module = file.split("/")
                parts = [*packages, module.partition(".")[0]]
                if all(map(str.isidentifier, parts)) and not module.startswith("__editable__"):
                    names.update(".".join(parts[:end]) for end in range(1, len(parts) + 1))
            elif file.endswith(".pth") and "/" not in file:
                names.update(_modules_behind(self.metadata.parent / file))
        return frozenset(names)

    @property
    def origin(self) -> tuple[Path, bool] | None:
        """The local file or folder that it was installed from, and whether as editable."""
        stated = self._direct_url()
        with suppress(ValueError):
            if (url := str(stated.get("url"))).startswith("file:"):
                return path_of_url(url), bool(table(stated, "dir_info").get("editable"))
        return None

    @property
    def requirement(self) -> str:
        """The requirement that installs this very package again: its version, or its URL."""
        stated, origin = self._direct_url(), self.origin
        # Conda's packages name the folder in which they were built, on another machine.
        if "url" not in stated or (origin and not os.path.exists(origin[0])):
            return self.name if self.version == "unknown" else f"{self.name}=={self.version}"
        url = stated["url"]
        if repository := table(stated, "vcs_info"):
            url = f"{repository.get('vcs')}+{url}@{repository.get('commit_id')}"
        if folder := stated.get("subdirectory"):
            url = f"{url}#subdirectory={folder}"
        return f"{self.name} @ {url}"

    def _direct_url(self) -> Table:
        if os.path.exists(self.metadata / "direct_url.json"):  # Most are from an index.
            with suppress(ValueError, RecursionError):
                return table(json.loads(self.read("direct_url.json")))
        return {}

    def read(self, name: str) -> str:
        return _text(self.metadata / name, self.metadata.parent)


def watched_folders(environment: Environment) -> tuple[Path, ...]:
    """The folders in which every install or removal adds or removes an entry."""
    conda = (environment.prefix / "conda-meta",) if environment.kind == "conda" else ()
    return (*environment.site_packages, *conda)


def stamp(environment: Environment) -> Hashable:
    """A value that changes when the installed packages do."""
    return tuple(files.stamp(str(folder)) for folder in watched_folders(environment))


def distributions(environment: Environment) -> Mapping[str, Distribution]:
    return _distributions(environment.site_packages, stamp(environment))


def conda_versions(environment: Environment) -> dict[str, str]:
    records = (environment.prefix / "conda-meta").glob("*-*-*.json")
    fields = (record.name.rsplit("-", 2) for record in records)
    return {name: version for name, version, _ in fields}


def versions(environment: Environment) -> dict[str, str]:
    """The version of each installed package by its normalised name, in order."""
    found = {name: found.version for name, found in distributions(environment).items()}
    if environment.kind == "conda":
        found = {canonical(name): v for name, v in conda_versions(environment).items()} | found
    return dict(sorted(found.items()))


def local_origins(environment: Environment) -> dict[Path, str]:
    """Map the file or folder that each local package was installed from to its name."""
    found = distributions(environment).values()
    return {origin[0]: each.name for each in found if (origin := each.origin)}


def pth_lines(pth: Path) -> list[str]:
    return [line.strip() for line in _text(pth, pth.parent).splitlines() if line.strip()]


@lru_cache(maxsize=16)
def _distributions(sites: tuple[Path, ...], _stamp: Hashable) -> dict[str, Distribution]:
    found: dict[str, Distribution] = {}
    for site in sites:
        for metadata in sorted([*site.glob("*.dist-info"), *site.glob("*.egg-info")]):
            name, _, rest = metadata.stem.partition("-")
            version = rest.partition("-")[0] or _stated_version(metadata)
            found.setdefault(canonical(name), Distribution(canonical(name), version, metadata))
    return found


def _stated_version(metadata: Path) -> str:
    text = _text(metadata / "PKG-INFO", metadata) or _text(metadata / "METADATA", metadata)
    stated = re.search(r"^Version: *(\S+)", text, re.MULTILINE)
    return stated[1] if stated else "unknown"


def _modules_behind(pth: Path) -> set[str]:
    """The top-level names in the folders that an editable install adds to the path."""
    names: set[str] = set()
    for folder in map(Path, pth_lines(pth)):
        if folder.is_absolute() and os.path.isdir(folder):
            names.update(module.stem for module in folder.glob("*.py"))
            names.update(module.parent.stem for module in folder.glob("*/*.py"))
    return set(filter(str.isidentifier, names))


def _text(path: Path, inside: Path) -> str:
    try:
        return read_text(path, inside=inside, limit=MAX_GENERATED_BYTES) or ""
    except RecoilError:  # One damaged package must not hide the others.
        return ""
