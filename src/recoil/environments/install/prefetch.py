"""Running a uv command with the network on, in such a way that none of the agent's code can run.

uv starts the interpreter that it installs for, and so the .pth files of its environment. It is
therefore given a stub of the environment: the same package versions, and none of their code. The
stub is read-only, since uv has no option to download without installing.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.metadata import parse_email

from recoil.environments.environment import Environment, venv_settings
from recoil.environments.find.interpreters import installation_of, server_python
from recoil.environments.install.uv import Uv, UvCommand, scratch_folder
from recoil.environments.installed import distributions
from recoil.environments.reading import Table, read_text
from recoil.environments.services import EnvironmentServices, Progress
from recoil.processes.launch import Completed
from recoil.sandbox.layout import is_within

# With this, Python ends before it runs any code. uv's own query passes -I, which ignores it.
_NO_BUILDS = {"PYTHONHASHSEED": "no-builds"}
_REFUSED = "PYTHONHASHSEED must be"
_UNBUILT = re.compile(r"Failed to (?:download and )?build `([^`]+)`")
_DESCRIPTIONS = ("METADATA", "WHEEL", "direct_url.json", "uv_cache.json")
_METADATA_KEYS = ("name", "version", "requires_dist", "requires_python", "provides_extra")


async def prefetch(
    services: EnvironmentServices,
    uv: Uv,
    environment: Environment,
    command: UvCommand,
    *,
    read: Sequence[Path],
    metadata: Sequence[Table],
    on_output: Progress,
) -> Completed:
    """Leaves in uv's cache what `command` downloads, up to the first package that needs a build."""
    python = _untouched_python(services, environment)
    if python is None and command.is_pip:
        command = command.adding("--python-version", environment.version)
    if command.arguments[0] == "lock":
        command = command.adding("--dry-run")
    python = python or server_python()
    read = (*read, *environment.installations, installation_of(python) or python)
    with scratch_folder(services) as scratch:
        stub_venv = scratch / "stub"
        site_packages = _make_venv(stub_venv, python)
        _describe_packages(environment, site_packages)
        # Only the environments of builds are filled, and those builds never start.
        places = {"UV_PROJECT_ENVIRONMENT": str(stub_venv), "UV_LINK_MODE": "hardlink"}
        done = await uv.run(
            command.adding("--python", stub_venv / "bin" / "python"),
            online=True,
            read=(*read, stub_venv),
            variables=_NO_BUILDS | places,
            settings={"dependency-metadata": list(metadata)},
            on_output=on_output,
        )
    reached_stub = f"{scratch.name}/stub/lib" in _errors(done)
    return replace(done, exit_code=0) if reached_stub and not stopped_at_build(done) else done


def stopped_at_build(done: Completed) -> bool:
    return _REFUSED in done.stderr


def unbuilt_source(done: Completed) -> str | None:
    """The requirement that uv could not build; the last one named is the innermost."""
    sources: list[str] = _UNBUILT.findall(done.stderr)
    if not sources:
        return None
    is_editable = "_editable` failed" in done.stderr
    return f"-e {sources[-1].partition(' @ ')[2]}" if is_editable else sources[-1]


def metadata_in(target: Path) -> list[Table]:
    """What is installed in a folder, as entries of uv's `dependency-metadata` setting."""
    texts = (read_text(file, inside=target) for file in target.glob("*.dist-info/METADATA"))
    return [
        {key.replace("_", "-"): value for key, value in fields.items() if key in _METADATA_KEYS}
        for fields, _ in map(parse_email, filter(None, texts))
    ]


def _errors(done: Completed) -> str:
    """Without the warnings, one of which is that the stub cannot be locked."""
    return f"\n{done.stderr}".partition("\nerror")[2]


def _untouched_python(services: EnvironmentServices, environment: Environment) -> Path | None:
    """The environment's base interpreter, unless code could have changed it."""
    python = environment.python.resolve()
    if python.is_relative_to(environment.prefix) and environment.kind == "venv":
        minor = ".".join(environment.version.split(".")[:2])
        python = Path(venv_settings(environment.prefix).get("home", ""), f"python{minor}").resolve()
    changeable = (environment.prefix, services.paths.environments)
    touched = services.code_can_write(python) or is_within(python, changeable)
    is_python = python.name.startswith(("python", "pypy")) and os.path.isfile(python)
    return python if is_python and installation_of(python) and not touched else None


def _make_venv(prefix: Path, python: Path) -> Path:
    """The least that PEP 405 asks for, which spares a process. Returns its site-packages."""
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin" / "python").symlink_to(python)
    (prefix / "pyvenv.cfg").write_text(
        f"home = {python.parent}\ninclude-system-site-packages = false\n", encoding="utf-8"
    )
    # The name under lib depends on the interpreter, so each one that it may use leads here.
    (prefix / "lib" / "packages" / "site-packages").mkdir(parents=True)
    for library in (installation_of(python) or python).glob("lib*/py*/os.py"):
        if not (link := prefix / "lib" / library.parent.name).exists():
            link.symlink_to("packages")
    return prefix / "lib" / "packages" / "site-packages"


def _describe_packages(environment: Environment, site_packages: Path) -> None:
    """Make `site_packages` seem to hold the packages of `environment`."""
    for distribution in distributions.distributions(environment).values():
        is_own = distribution.metadata.is_relative_to(environment.prefix)
        if is_own and distribution.metadata.suffix == ".dist-info":
            folder = site_packages / distribution.metadata.name
            folder.mkdir()
            (folder / "RECORD").touch()
            for name in _DESCRIPTIONS:
                if text := distribution.read(name):
                    (folder / name).write_bytes(text.encode())
