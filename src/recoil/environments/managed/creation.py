"""Creating environments. The caller holds the target's lock."""

import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from packaging.specifiers import SpecifierSet

from recoil.environments.environment import Environment, EnvironmentLayout
from recoil.environments.find.interpreters import inspect, readable_folders
from recoil.environments.find.pythons import find_python, parse_versions
from recoil.environments.install.conda_installer import CondaInstaller
from recoil.environments.install.failures import InstallerFailed
from recoil.environments.install.uv import Uv, UvCommand
from recoil.environments.installed.editables import Editables
from recoil.environments.managed.staging import drafted, made_in_place
from recoil.environments.services import EnvironmentServices, Progress
from recoil.errors import ErrorCode, RecoilError


async def create_environment(
    services: EnvironmentServices, target: Path, kind: str, python: str | None, on_output: Progress
) -> None:
    if kind == "conda":
        versions = parse_versions(python or "{}.{}".format(*sys.version_info))
        await create_conda(services, target, [f"python{versions}"], (), on_output)
    elif kind == "venv":
        async with creating_venv(services, target, parse_versions(python), on_output):
            pass
    else:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT, f"{kind!r} is no kind of environment.", "Use venv or conda."
        )


@asynccontextmanager
async def creating_venv(
    services: EnvironmentServices, target: Path, versions: SpecifierSet, on_output: Progress
) -> AsyncIterator[Environment]:
    """A new venv to fill, which appears at `target` if the block ends without an error."""
    base = await find_python(services, versions, on_output)
    prompt = target.parent.name if target.name == ".venv" else target.name
    Editables(services).record_new(target)
    with drafted(target) as draft:
        options = ("--no-project", "--relocatable", "--allow-existing", f"--prompt={prompt}")
        done = await Uv(services).run(
            UvCommand(("venv", *options)).adding("--python", base.python, draft),
            online=False,
            indexes=False,
            read=readable_folders(base),
            write=(draft,),
        )
        if done.exit_code != 0:
            raise InstallerFailed(done, services.masker, "Try another Python version.")
        yield await inspect(services, EnvironmentLayout(draft, target.name, "being created"))


async def create_conda(
    services: EnvironmentServices,
    target: Path,
    specifications: Sequence[str],
    channels: tuple[str, ...],
    on_output: Progress,
) -> None:
    Editables(services).record_new(target)
    with made_in_place(target):
        # The sandbox can only open a folder that exists, and `create` refuses one that does.
        (target / "conda-meta").mkdir()
        (target / "conda-meta" / "history").touch(exist_ok=False)
        await CondaInstaller(services, target, channels, on_output).install(specifications)
