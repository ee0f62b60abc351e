"""The `packages` tool."""

import shlex
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field

from recoil.core import RuntimeCore
from recoil.environments.environment import Environment
from recoil.environments.installed import distributions
from recoil.errors import ErrorCode, RecoilError
from recoil.model.actions import refuse_unused
from recoil.model.commands import DEFAULT_SESSION
from recoil.model.notices import Notice
from recoil.model.notices import environments as environment_notices
from recoil.model.results import Result
from recoil.output.transcript import Transcript
from recoil.server.tool import DEFAULT_WAIT_SECONDS, Arguments, Seconds, Tool, ToolContext, required
from recoil.sessions.jobs.job import JobSpec, Outcome

# Gigabytes of wheels on a slow line, or a long build, outlast a cell's usual timeout.
INSTALL_TIMEOUT_SECONDS = 3600
_ALWAYS_USED = ("action", "wait")
# The other arguments of each action that changes something.
_USED_BY_CHANGES = {
    "install": ("packages", "environment", "save", "project"),
    "uninstall": ("packages", "environment", "save", "project"),
    "sync": ("environment", "project"),
}


class PackagesArguments(Arguments):
    """The arguments of the `packages` tool."""

    action: Literal["install", "uninstall", "list", "check", "sync"]
    packages: list[str] | None = Field(None, description="As in pandas>=2, ./lib or -e ./lib")
    environment: str | None = Field(None, description="Default: the project's")
    save: bool = Field(False, description="Record in pyproject.toml or requirements.txt")
    project: str | None = None
    wait: Seconds = DEFAULT_WAIT_SECONDS


async def _handle(call: ToolContext, arguments: PackagesArguments) -> Result:
    if used := _USED_BY_CHANGES.get(arguments.action):
        refuse_unused(arguments.action, arguments.given(), (*_ALWAYS_USED, *used))
    if arguments.action in ("install", "uninstall", "check"):
        required(arguments.packages or None, "packages", arguments.action)
    title = shlex.join([arguments.action, *(arguments.packages or ())])
    work = partial(_work, call.runtime, arguments)
    spec = JobSpec(
        arguments.action, work, title, call.wait(arguments.wait), INSTALL_TIMEOUT_SECONDS
    )
    return await call.runtime.run_job(spec, call.progress)


async def _work(
    runtime: RuntimeCore, arguments: PackagesArguments, _name: str, transcript: Transcript
) -> Outcome:
    project, names = _folder(runtime, arguments.project), arguments.packages or []
    wanted, on_output = arguments.environment or None, transcript.write_text
    if arguments.action == "sync":
        changes = await runtime.packages.sync(project, wanted, on_output=on_output)
        prefix = str(changes.environment.prefix)
        created = (
            [environment_notices.environment_created(prefix=prefix)] if changes.created else []
        )
        return Outcome(text=changes.summary, notices=(*changes.notices, *created))
    prepared = await runtime.resolver.prepare(project, wanted)
    environment = prepared.environment
    if arguments.action == "list":
        return Outcome(text=_listing(environment), notices=prepared.notices)
    if arguments.action == "check":
        from recoil.environments.installed.package_check import check

        return Outcome(text="\n".join(map(str, check(environment, names))))
    packages = runtime.packages
    change = packages.install if arguments.action == "install" else packages.uninstall
    changes = await change(
        environment, names, project=project, save=arguments.save, on_output=on_output
    )
    notices: list[Notice] = [*changes.notices]
    if not (wanted or arguments.project):
        notices += [*prepared.notices, *_elsewhere_notice(runtime, environment)]
    return Outcome(text=changes.summary, notices=tuple(notices))


def _folder(runtime: RuntimeCore, given: str | None) -> Path:
    folder = runtime.access.resolve(given, write=True) if given else runtime.settings.project
    if not folder.is_dir():
        raise RecoilError(ErrorCode.FILE_ERROR, f"{folder} is not a folder.", "Name a project's.")
    return folder


def _elsewhere_notice(runtime: RuntimeCore, environment: Environment) -> list[Notice]:
    """A notice, if the default session runs in another environment than the one changed."""
    if DEFAULT_SESSION not in runtime.registry:
        return []
    prefix = runtime.session().environment_prefix
    if prefix in (None, environment.prefix):
        return []
    return [environment_notices.session_elsewhere(prefix=str(prefix))]


def _listing(environment: Environment) -> str:
    versions = distributions.versions(environment)
    heading = f"Packages in {environment.name} (Python {environment.version}): {len(versions)}"
    return "\n".join([heading, *(f"{name}=={version}" for name, version in versions.items())])


TOOL = Tool(
    "packages",
    "Manage packages; live sessions can import them at once. check: are these import or package "
    "names installed? sync: install what the project declares, creating its environment. Past "
    "`wait`, poll the session it names with `python`.",
    PackagesArguments,
    _handle,
)
