"""Looking into an interpreter: its version, its folders, and what it needs to start."""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from recoil.environments.environment import (
    Environment,
    EnvironmentLayout,
    holds_home,
    interpreter_in,
    kind_of,
    prefix_of,
    venv_settings,
)
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.layout import is_within

OLDEST_PYTHON = (3, 9)
# An interpreter starts in milliseconds; one that takes this long is stuck in a .pth file.
PROBE_SECONDS = 30
MAX_LINKS = 40

_SHIM_VARIABLES = ("PYENV_VERSION", "ASDF_PYTHON_VERSION", "MISE_PYTHON_VERSION")
# Also runs on Python 2, so that the error can name the version.
_PROBE = """
import sys
del sys.path[0]
import json
folders = [folder for folder in sys.path if folder.endswith("-packages")]
print("\\n" + json.dumps([sys.version_info[:3], sys.executable, sys.prefix, folders]))
"""


async def inspect(services: EnvironmentServices, place: EnvironmentLayout) -> Environment:
    """The environment at `place`. A venv or conda environment is read, not run."""
    path, prefix = place.path, prefix_of(place.path)
    python = interpreter_in(prefix or path) if path.is_dir() else path.parent.resolve() / path.name
    if python is None or not python.is_file():
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"{path} holds no working interpreter; the Python it was made from may be gone.",
            "Delete the environment and create it again, or choose another one.",
        )
    kind = (prefix and kind_of(prefix)) or "system"
    settings = venv_settings(prefix) if prefix and kind == "venv" else {}
    environment = Environment(
        name=place.name,
        kind=kind,
        version=_recorded_version(prefix, settings) if prefix else "",
        prefix=prefix or python.parent,
        python=python,
        site_packages=(),
        reason=place.reason,
        installations=_installations(services, python, settings.get("home", "")),
        modifiable=place.modifiable,
        managed=place.managed,
    )
    site = environment.version and _site_packages(environment)
    if site and settings.get("include-system-site-packages", "").lower() != "true":
        environment = replace(environment, site_packages=(site,))
    else:
        environment = await _probe(services, environment)
    if version_numbers(environment.version) < OLDEST_PYTHON:
        cause = f"{path} is Python {environment.version}, and Recoil needs Python 3.9 or newer."
        raise RecoilError(ErrorCode.ENV_ERROR, cause, "Choose a newer interpreter.")
    return environment


def server_python() -> Path:
    """The interpreter that Recoil runs on, outside Recoil's own environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def server_environment(services: EnvironmentServices) -> Environment:
    """`server_python` as a base for new environments, known without starting it."""
    python, version = server_python(), ".".join(map(str, sys.version_info[:3]))
    installations = _installations(services, python)
    prefix, reason = Path(sys.base_prefix), "a base interpreter"
    return Environment(python.name, "system", version, prefix, python, (), reason, installations)


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def installation_of(program: Path) -> Path | None:
    """The root of the Python installation that `program` lies in, if it does."""
    for root in (program.parent.parent, program.parent):
        if any(root.glob("lib*/py*[0-9]*/os.py")) or os.path.isfile(root / "Lib" / "os.py"):
            return root
    return None


def _recorded_version(prefix: Path, settings: dict[str, str]) -> str:
    """The Python version that a venv's `settings` or conda's records state, if any."""
    records = (prefix / "conda-meta").glob("python-[0-9]*.json")
    of_conda = next((record.name.removeprefix("python-") for record in records), "")
    stated = settings.get("version") or settings.get("version_info") or of_conda
    return found[0] if (found := re.match(r"\d+\.\d+(\.\d+)?", stated)) else ""


def _site_packages(environment: Environment) -> Path | None:
    prefix, minor = environment.prefix, environment.minor
    parents = (f"lib/python{minor}", f"lib/python{minor}t", f"lib/pypy{minor}", "Lib")
    folders = (prefix / parent / "site-packages" for parent in parents)
    return next((f for f in folders if f.is_dir() and f.resolve().is_relative_to(prefix)), None)


def _installations(services: EnvironmentServices, python: Path, home: str = "") -> tuple[Path, ...]:
    """The Python installations that an environment's interpreter needs.

    Code may have written these links and `home`, so only real installations count.
    """
    chain = [python]
    while chain[-1].is_symlink() and len(chain) < MAX_LINKS:
        chain.append(Path(os.path.normpath(chain[-1].parent / chain[-1].readlink())))
    final = python.resolve()
    programs = [*chain, final, *([Path(home, "python")] if os.path.isabs(home) else [])]
    found: list[Path] = []
    for root in filter(None, map(installation_of, programs)):
        # A Python built with the home folder as its prefix must not open the rest of it.
        folders = [root / "bin", root / "lib"] if holds_home(root) else [root]
        found += [*folders, *(folder.resolve() for folder in folders)]
    if found:  # Links on the way, such as ~/.local/bin/python3, must be visible too.
        found += [link for link in chain[:-1] if not is_within(link, tuple(found))]
    elif python.parent.name == "shims" and not services.code_can_write(python):
        found.append(python.parent.parent)  # The scripts of pyenv, asdf or mise pick the Python.
    return tuple(dict.fromkeys(found))


async def _probe(services: EnvironmentServices, guess: Environment) -> Environment:
    of_shims = {name: os.environ[name] for name in _SHIM_VARIABLES if name in os.environ}
    done = await services.run(
        (guess.python, "-E", "-s", "-c", _PROBE),
        read=(guess.python, *guess.readable),
        variables=services.access.variables() | of_shims,
        timeout=PROBE_SECONDS,
    )
    try:
        numbers, executable, stated_prefix, stated_sites = json.loads(done.stdout.splitlines()[-1])
        version = ".".join(str(int(number)) for number in numbers)
        python, prefix = Path(executable), Path(stated_prefix).resolve()
        sites = [Path(site).resolve() for site in stated_sites]
    except (IndexError, TypeError, ValueError) as error:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"{guess.python} did not start as a Python interpreter: {services.complaint(done)}.",
            "Choose a working interpreter, version 3.9 or newer.",
        ) from error
    found = replace(guess, version=version)
    if guess.kind == "system":  # A shim or wrapper stands for the interpreter that it starts.
        installations = _installations(services, python)
        found = replace(found, python=python, prefix=prefix, installations=installations)
    return replace(found, site_packages=tuple(s for s in sites if is_within(s, found.readable)))
