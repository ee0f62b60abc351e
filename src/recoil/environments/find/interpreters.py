"""Looking into an interpreter: its version, its folders, and what it needs to start."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from recoil.environments.environment import (
    Environment,
    EnvironmentLayout,
    interpreter_in,
    kind_of,
    prefix_of,
    recorded_version,
    require_supported,
    site_packages_in,
    venv_settings,
)
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.layout import is_within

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
        version=(prefix and recorded_version(prefix)) or "",
        prefix=prefix or python.parent,
        python=python,
        site_packages=(),
        reason=place.reason,
        installations=_installations(services, python, settings.get("home")),
        modifiable=place.modifiable,
        managed=place.managed,
    )
    site = environment.version and site_packages_in(environment.prefix, environment.version)
    if site and settings.get("include-system-site-packages", "").lower() != "true":
        environment = replace(environment, site_packages=(site,))
    else:
        environment = await _probe(services, environment)
    require_supported(environment.version, path)
    return environment


def server_python() -> Path:
    """The interpreter that Recoil runs on, outside Recoil's own environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def server_environment(services: EnvironmentServices) -> Environment:
    """`server_python` as a base for new environments, known without starting it."""
    python, version = server_python(), ".".join(map(str, sys.version_info[:3]))
    installations = _installations(services, python, None)
    prefix, reason = Path(sys.base_prefix), "a base interpreter"
    return Environment(python.name, "system", version, prefix, python, (), reason, installations)


def readable_folders(environment: Environment) -> tuple[Path, ...]:
    """What the sandbox must let the interpreter read."""
    if environment.kind == "system" or holds_home(environment.prefix):
        return environment.installations
    return (environment.prefix, *environment.installations)


def installation_of(program: Path) -> Path | None:
    """The root of the Python installation that `program` lies in, if it does."""
    for root in (program.parent.parent, program.parent):
        if any(root.glob("lib*/py*[0-9]*/os.py")) or os.path.isfile(root / "Lib" / "os.py"):
            return root
    return None


def holds_home(folder: Path) -> bool:
    return Path.home().resolve().is_relative_to(folder.resolve())


def _installations(
    services: EnvironmentServices, python: Path, home: str | None
) -> tuple[Path, ...]:
    """Code may have written these links and `home`, so only real installations count."""
    chain = [python]
    while chain[-1].is_symlink() and len(chain) < MAX_LINKS:
        chain.append(Path(os.path.normpath(chain[-1].parent / chain[-1].readlink())))
    final = python.resolve()
    programs = [*chain, final, *([Path(home, "python")] if home and os.path.isabs(home) else [])]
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


def _shim_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _SHIM_VARIABLES if name in os.environ}


async def _probe(services: EnvironmentServices, guess: Environment) -> Environment:
    project = services.configuration.settings.project
    done = await services.launcher.run(
        (str(guess.python), "-E", "-s", "-c", _PROBE),
        policy=services.access.policy(read=(guess.python, *readable_folders(guess))),
        variables=services.access.variables() | _shim_variables(),
        cwd=project,
        timeout=PROBE_SECONDS,
    )
    try:
        numbers, executable, stated_prefix, stated_sites = json.loads(done.stdout.splitlines()[-1])
        version = ".".join(str(int(number)) for number in numbers)
        python, prefix = Path(executable), Path(stated_prefix).resolve()
        sites = [Path(site).resolve() for site in stated_sites]
    except (IndexError, TypeError, ValueError) as error:
        said = services.masker.mask(done.stderr).strip()[-500:] or f"exit code {done.exit_code}"
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"{guess.python} did not start as a Python interpreter: {said}.",
            "Choose a working interpreter, version 3.9 or newer.",
        ) from error
    found = replace(guess, version=version)
    if guess.kind == "system":  # A shim or wrapper stands for the interpreter that it starts.
        installations = _installations(services, python, None)
        found = replace(found, python=python, prefix=prefix, installations=installations)
    readable = readable_folders(found)
    return replace(found, site_packages=tuple(s for s in sites if is_within(s, readable)))
