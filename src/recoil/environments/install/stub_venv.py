"""A stub of an environment: the same package versions, and none of their code.

uv starts the interpreter that it installs for, and so the .pth files of its environment. While it
has the network, it is therefore given a stub, in which none of the agent's code can run.
"""

import os
from pathlib import Path

from recoil.environments.environment import Environment, venv_settings
from recoil.environments.find.interpreters import installation_of
from recoil.environments.installed.distributions import distributions
from recoil.environments.services import EnvironmentServices
from recoil.sandbox.layout import is_within

_DESCRIPTIONS = ("METADATA", "WHEEL", "direct_url.json", "uv_cache.json")


def untouched_python(services: EnvironmentServices, environment: Environment) -> Path | None:
    """The environment's base interpreter, unless code could have changed it."""
    python = environment.python.resolve()
    if python.is_relative_to(environment.prefix) and environment.kind == "venv":
        home = venv_settings(environment.prefix).get("home", "")
        python = Path(home, f"python{environment.minor}").resolve()
    changeable = (environment.prefix, services.paths.environments)
    touched = services.code_can_write(python) or is_within(python, changeable)
    is_python = python.name.startswith(("python", "pypy")) and os.path.isfile(python)
    return python if is_python and installation_of(python) and not touched else None


def make_stub(prefix: Path, python: Path, environment: Environment) -> None:
    """Write the stub as a minimal PEP 405 venv, without starting a process."""
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin" / "python").symlink_to(python)
    settings = f"home = {python.parent}\ninclude-system-site-packages = false\n"
    (prefix / "pyvenv.cfg").write_text(settings, encoding="utf-8")
    # The name under lib depends on the interpreter, so each one that it may use leads here.
    (site_packages := prefix / "lib" / "packages" / "site-packages").mkdir(parents=True)
    for library in (installation_of(python) or python).glob("lib*/py*/os.py"):
        if not (link := prefix / "lib" / library.parent.name).exists():
            link.symlink_to("packages")
    for distribution in distributions(environment).values():
        is_own = distribution.metadata.is_relative_to(environment.prefix)
        if is_own and distribution.metadata.suffix == ".dist-info":
            (folder := site_packages / distribution.metadata.name).mkdir()
            (folder / "RECORD").touch()
            for name in _DESCRIPTIONS:
                if text := distribution.read(name):
                    (folder / name).write_bytes(text.encode())
