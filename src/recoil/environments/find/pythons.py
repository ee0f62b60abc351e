"""Finding a Python of a wanted version to make an environment from."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from recoil.base.paths import private_folder
from recoil.environments.environment import Environment, EnvironmentLayout, interpreter_in
from recoil.environments.find import conda_folders, interpreters
from recoil.environments.find.interpreters import OLDEST_PYTHON, version_numbers
from recoil.environments.install.uv import Uv, UvCommand
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError

_VERSION = re.compile(r"(?:c?python[-@ ]?)?(\d{1,3}(?:\.\d{1,3}){0,2})", re.IGNORECASE)
_COLLECTIONS = (
    ("UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python", "*"),
    ("PYENV_ROOT", "~/.pyenv", "versions/*"),
    ("ASDF_DATA_DIR", "~/.asdf", "installs/python/*"),
    ("MISE_DATA_DIR", "~/.local/share/mise", "installs/python/*"),
)


def parse_versions(text: str | None) -> SpecifierSet:
    """`3.12`, `python3.12.1` or a range such as `>=3.10,<3.13`."""
    text = (text or "").strip()
    if exact := _VERSION.fullmatch(text):
        if version_numbers(exact[1]) < OLDEST_PYTHON and exact[1] != "3":
            cause = f"Python {exact[1]} is too old."
            raise RecoilError(ErrorCode.ENV_ERROR, cause, "Choose 3.9 or newer.")
        return SpecifierSet(f"=={exact[1]}.*")
    try:
        return SpecifierSet(text)
    except InvalidSpecifier as error:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"{text[:80]!r} is not a Python version.",
            'Give one such as "3.12" or ">=3.10".',
        ) from error


async def find_python(services: EnvironmentServices, wanted: SpecifierSet) -> Environment:
    """Recoil's own version if it fits, else the newest that does, else one that uv downloads."""
    own = interpreters.server_environment(services)
    if own.version in wanted:
        return own
    seen = {own.minor}
    if found := await _first_match(services, wanted, seen):
        return found
    folder = private_folder(services.paths.data / "pythons")
    done = await Uv(services).run(
        UvCommand(("python", "install", "--no-bin", "--no-registry", str(wanted))),
        variables={"UV_PYTHON_INSTALL_DIR": str(folder)},
        online=True,
        write=(folder,),
        on_output=services.say,
    )
    if found := await _first_match(services, wanted, seen):
        return found
    said = services.complaint(done).rpartition("\n")[2].strip()[:200]
    raise RecoilError(
        ErrorCode.ENV_ERROR,
        f"No Python {wanted} is installed, and uv could not download one ({said}).",
        f"Install it, or use one of {', '.join(sorted(seen, key=version_numbers))}.",
    )


async def _first_match(
    services: EnvironmentServices, wanted: SpecifierSet, seen: set[str]
) -> Environment | None:
    for python, minor in _candidates(services):
        seen.add(minor)
        # The folder tells the minor version, which saves starting most interpreters.
        if any(f"{minor}.{patch}" in wanted for patch in range(50)):
            with suppress(RecoilError):
                place = EnvironmentLayout(python, minor, "a base interpreter")
                if (found := await interpreters.inspect(services, place)).version in wanted:
                    return found
    return None


def _candidates(services: EnvironmentServices) -> list[tuple[Path, str]]:
    """Each installed interpreter with its minor version, newest first."""
    pythons = {python.resolve() for python in _programs(services)}
    minors = ((python, _minor_version(python)) for python in sorted(pythons, reverse=True))
    usable = [
        (python, minor)
        for python, minor in minors
        if minor and version_numbers(minor) >= OLDEST_PYTHON and not services.code_can_write(python)
    ]
    return sorted(usable, key=lambda pair: version_numbers(pair[1]), reverse=True)


def _programs(services: EnvironmentServices) -> Iterator[Path]:
    roots = [*(services.paths.data / "pythons").glob("*")]
    for variable, usual, pattern in _COLLECTIONS:
        roots += Path(os.environ.get(variable) or usual).expanduser().glob(pattern)
    roots += [prefix for name, prefix in conda_folders.environments() if name == "base"]
    for folder in map(Path, services.search_path().split(os.pathsep)):
        if folder.name == "shims":
            roots += folder.parent.glob("versions/*")
        yield from (p for p in folder.glob("python3*") if re.fullmatch(r"python[\d.]+", p.name))
    yield from filter(None, map(interpreter_in, roots))


def _minor_version(python: Path) -> str | None:
    if (root := interpreters.installation_of(python)) is None:
        return None
    names = [python.name, *(p.parent.name for p in root.glob("lib/python3*/os.py")), root.name]
    return next((found[0] for name in names if (found := re.search(r"\d\.\d+", name))), None)
