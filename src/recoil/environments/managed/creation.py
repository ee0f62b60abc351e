"""Creating environments. The caller holds the target's lock."""

import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from packaging.specifiers import SpecifierSet

from recoil.environments.environment import Environment, EnvironmentLayout
from recoil.environments.find.interpreters import inspect
from recoil.environments.find.pythons import find_python, parse_versions
from recoil.environments.install.conda_installer import CondaInstaller
from recoil.environments.install.failures import checked
from recoil.environments.install.uv import Uv, UvCommand
from recoil.environments.installed.editables import Editables
from recoil.environments.managed.staging import making
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError


async def create(
    services: EnvironmentServices, target: Path, kind: str, python: str | None
) -> None:
    if kind == "conda":
        versions = parse_versions(python or "{}.{}".format(*sys.version_info))
        await create_conda(services, target, [f"python{versions}"])
    elif kind == "venv":
        async with creating_venv(services, target, parse_versions(python)):
            pass
    else:
        cause = f"{kind!r} is no kind of environment."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Use venv or conda.")


@asynccontextmanager
async def creating_venv(
    services: EnvironmentServices, target: Path, versions: SpecifierSet
) -> AsyncIterator[Environment]:
    """A new venv to fill, which appears at `target` if the block ends without an error."""
    base = await find_python(services, versions)
    prompt = target.parent.name if target.name == ".venv" else target.name
    Editables(services).record_new(target)
    with making(target) as draft:
        options = ("--no-project", "--relocatable", "--allow-existing", f"--prompt={prompt}")
        command = UvCommand(("venv", *options)).adding("--python", base.python, draft)
        done = await Uv(services).run(command, indexes=False, read=base.readable, write=[draft])
        checked(services, done, "Try another Python version.")
        yield await inspect(services, EnvironmentLayout(draft, target.name, "being created"))


async def create_conda(
    services: EnvironmentServices, target: Path, specs: Sequence[str], channels: Sequence[str] = ()
) -> None:
    Editables(services).record_new(target)
    with making(target, in_place=True):
        # The sandbox can only open a folder that exists, and `create` refuses one that does.
        (target / "conda-meta").mkdir()
        (target / "conda-meta" / "history").touch(exist_ok=False)
        await CondaInstaller(services, target, channels).install(specs)
