"""A stand-in for an environment, for uv to resolve against while the network is on.

uv runs the interpreter that it installs for, and so the .pth files of its environment, which code
may have written. A twin has the same package versions and none of their code.
"""

import os
import sys
from pathlib import Path

from recoil.environments import installed
from recoil.environments.environment import Environment, venv_settings
from recoil.environments.interpreters import installation_of
from recoil.environments.services import Services
from recoil.sandbox.layout import is_within

_DESCRIPTIONS = ("METADATA", "WHEEL", "direct_url.json", "uv_cache.json")


def server_python() -> Path:
    """The interpreter that Recoil runs on, outside Recoil's own environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def untouched_python(services: Services, environment: Environment) -> Path | None:
    """The environment's base interpreter, unless code could have changed it."""
    python = environment.python.resolve()
    if python.is_relative_to(environment.prefix) and environment.kind == "venv":
        minor = ".".join(environment.version.split(".")[:2])
        python = Path(venv_settings(environment.prefix).get("home", ""), f"python{minor}").resolve()
    touched = services.code_can_write(python) or is_within(
        python, (environment.prefix, services.paths.environments)
    )
    is_python = python.name.startswith(("python", "pypy")) and os.path.isfile(python)
    return python if is_python and installation_of(python) and not touched else None


def describe_packages(environment: Environment, site_packages: Path) -> None:
    """Make `site_packages` seem to hold the packages of `environment`."""
    for distribution in installed.distributions(environment).values():
        is_own = distribution.metadata.is_relative_to(environment.prefix)
        if is_own and distribution.metadata.suffix == ".dist-info":
            folder = site_packages / distribution.metadata.name
            folder.mkdir(parents=True)
            (folder / "RECORD").touch()
            for name in _DESCRIPTIONS:
                if text := distribution.read(name):
                    (folder / name).write_bytes(text.encode())
