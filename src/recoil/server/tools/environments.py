"""The `environments` tool."""

from functools import partial
from typing import Literal

from pydantic import Field

from recoil.base.text import counted
from recoil.core import RuntimeCore
from recoil.environments.environment import Environment
from recoil.environments.find import conda_folders
from recoil.environments.installed import distributions
from recoil.errors import RecoilError
from recoil.model.actions import refuse_unused
from recoil.model.results import Result
from recoil.output.transcript import Transcript
from recoil.server.tool import Arguments, Tool, ToolContext, required
from recoil.server.tools.packages import INSTALL_TIMEOUT_SECONDS
from recoil.sessions.jobs.job import JobSpec, Outcome

# The arguments that each action which changes something takes, beside `name`.
_USED_BY_CHANGES = {
    "create": ("python", "kind", "description"),
    "delete": ("confirm",),
    "describe": ("description",),
}


class EnvironmentsArguments(Arguments):
    """The arguments of the `environments` tool."""

    action: Literal["list", "create", "delete", "describe"]
    name: str | None = None
    python: str | None = Field(None, description="Version, such as 3.12")
    kind: Literal["venv", "conda"] = "venv"
    description: str | None = None
    confirm: bool = Field(False, description="To delete the default or one in use")


async def _handle(call: ToolContext, arguments: EnvironmentsArguments) -> Result:
    if used := _USED_BY_CHANGES.get(arguments.action):
        refuse_unused(arguments.action, arguments.given(), ("action", "name", *used))
    work = partial(_work, call.runtime, arguments)
    spec = JobSpec("environments", work, "", call.wait(), INSTALL_TIMEOUT_SECONDS)
    return await call.runtime.run_job(spec, call.progress)


async def _work(
    runtime: RuntimeCore, arguments: EnvironmentsArguments, _job: str, transcript: Transcript
) -> Outcome:
    if arguments.action == "list":
        return Outcome(text="\n".join(await _listing(runtime)))
    store, name = runtime.resolver.store, required(arguments.name, "name", arguments.action)
    if arguments.action == "delete":
        await store.delete(name, confirm=arguments.confirm, in_use=runtime.sessions_using)
        return Outcome(text=f"Deleted {name}.")
    if arguments.action == "create":
        await store.create(
            name,
            python=arguments.python,
            kind=arguments.kind,
            description=arguments.description,
            on_output=transcript.write_text,
        )
    elif arguments.description is not None:
        await store.describe(name, arguments.description)
    store.require(name)
    line = await _line(runtime, name, store.list()[name])
    return Outcome(text=f"Created {line}" if arguments.action == "create" else line)


async def _listing(runtime: RuntimeCore) -> list[str]:
    try:
        own = (await runtime.resolver.prepare(runtime.settings.project)).environment
        last = f"The project uses {own.name} ({own.reason})"
        last += "." if own.managed else f": {_details(runtime, own)}"
    except RecoilError as error:
        last = f"The project's environment cannot be used. {error}"
    lines = [await _line(runtime, *each) for each in runtime.resolver.store.list().items()]
    conda = conda_folders.environments()
    lines += [f"{name}: the user's conda environment at {prefix}" for name, prefix in conda]
    return [*(lines or ["There are no named environments."]), last]


async def _line(runtime: RuntimeCore, name: str, description: str) -> str:
    try:
        details = _details(runtime, await runtime.resolver.store.open(name))
    except RecoilError as error:
        details = f"unusable. {error}"
    description = " ".join(description.split())
    return f"{name}: {details}" + (f" - {description}" if description else "")


def _details(runtime: RuntimeCore, environment: Environment) -> str:
    packages = counted(len(distributions.versions(environment)), "package")
    facts = [
        environment.kind,
        f"Python {environment.version}",
        packages,
        f"at {environment.prefix}",
    ]
    if sessions := runtime.sessions_using(environment.prefix):
        facts.append(f"in use by session {', '.join(sessions)}")
    return ", ".join(facts)


TOOL = Tool(
    "environments",
    "Manage named environments, which other tools take as `environment`. describe sets the "
    "description.",
    EnvironmentsArguments,
    _handle,
)
