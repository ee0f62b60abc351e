"""The `project` tool."""

import os
import shlex
from functools import partial
from typing import Literal

from pydantic import Field

from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.model.actions import refuse_unused
from recoil.model.commands import DEFAULT_TIMEOUT_SECONDS
from recoil.model.results import Result, Status
from recoil.output.transcript import Transcript
from recoil.server.tool import DEFAULT_WAIT_SECONDS, Arguments, Seconds, Tool, ToolContext
from recoil.sessions.jobs.job import JobSpec, Outcome
from recoil.sessions.services import Services


class ProjectArguments(Arguments):
    """The arguments of the `project` tool."""

    action: Literal["info", "test", "lint", "format", "typecheck", "analyze"]
    paths: list[str] = Field(default_factory=list, description="Files, folders or test ids")
    args: list[str] = Field(
        default_factory=list, description="Options for the tool, as -x or --pdb"
    )
    fix: bool | None = Field(None, description="lint: true fixes. format: false only diffs")
    code: str | None = Field(None, description="A snippet, in place of paths")
    project: str | None = Field(None, description="Another project's folder")
    environment: str | None = None
    session: str | None = None
    wait: Seconds = DEFAULT_WAIT_SECONDS
    timeout: Seconds = DEFAULT_TIMEOUT_SECONDS


async def _handle(call: ToolContext, arguments: ProjectArguments) -> Result:
    if arguments.code and (arguments.paths or arguments.action in ("test", "typecheck")):
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            "`code` is for lint, format and analyze, and takes the place of `paths`.",
            "Leave it out, or write it to a file with `files` and name that.",
        )
    if arguments.action == "test":  # lint and format, which also change files, use every argument.
        given = [name for name, value in arguments.given().items() if value is not False]
        refuse_unused("test", given, ProjectArguments.model_fields.keys() - {"fix"})
    session = call.runtime.session_for_step(arguments.session or None)
    services = session.services if session else call.runtime.services
    spec = JobSpec(
        arguments.action,
        partial(_work, call.runtime, services, arguments),
        shlex.join([arguments.action, *arguments.paths, *arguments.args]),
        call.wait(arguments.wait),
        arguments.timeout,
        session=session,
    )
    return await call.runtime.run_job(spec, call.progress)


async def _work(
    runtime: RuntimeCore,
    services: Services,
    arguments: ProjectArguments,
    _name: str,
    transcript: Transcript,
) -> Outcome:
    from recoil.projects.tool_runner import ProjectRequest

    projects = runtime.projects.using(services.workspace, services.launcher, services.resolver)
    folder, code = services.access.resolve(arguments.project or "."), arguments.code or None
    if not os.path.isdir(services.access.locate(folder)):
        cause = f"{folder} is not a folder."
        raise RecoilError(ErrorCode.FILE_ERROR, cause, "Name the project's folder.")
    request = ProjectRequest(
        arguments.paths, arguments.args, code, arguments.fix, transcript.write_text
    )
    if arguments.action == "analyze":
        return Outcome(text=str(await projects.analyze(folder, request)))
    prepared = await services.resolver.prepare(folder, arguments.environment or None)
    done = await projects.run(arguments.action, prepared, request, transcript)
    if done.ok:
        return Outcome(Status.OK, done.text, done.notices)
    return Outcome(Status.ERROR, done.text, done.notices, ErrorCode.EXECUTION_ERROR)


TOOL = Tool(
    "project",
    "info: the environment in use, and why. test (fast on reruns), lint, format, typecheck: the "
    "project's own tools. analyze: security, style, complexity. Past `wait`, poll the session it "
    "names with `python`.",
    ProjectArguments,
    _handle,
)
