"""The nine tools of the `mcp-code-executor` toolset."""

import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from recoil.compat.jobs import MAX_TEXT_CHARS, USUAL_LIMIT, TimeLimit, complete, run_program
from recoil.compat.json_tools import Answer, Body, JsonToolset, json_tool
from recoil.compat.mcp_code_executor.selection import Selection
from recoil.compat.wording import own_words
from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Image, Result, Status
from recoil.model.validation import check_sizes
from recoil.render.notices import word_all
from recoil.server.tool import Arguments, ToolContext
from recoil.server.tools.packages import INSTALL_TIMEOUT_SECONDS
from recoil.sessions.jobs.scripts import Program

_MAX_STEM_CHARS = 200
_ERROR_CHARS = 20_000
_FILENAME = "A name for the file; a random suffix is added"


class CodeArguments(Arguments):
    """Code to store and run."""

    code: str
    filename: str = Field("", description=_FILENAME)


class NewFileArguments(Arguments):
    """The first content of a new code file."""

    content: str
    filename: str = Field("", description=_FILENAME)


class FileArguments(Arguments):
    """The path of a code file."""

    file_path: str = Field(description="As an earlier reply gave it")


class AppendArguments(FileArguments):
    """Content to add to a code file."""

    content: str


class DependenciesArguments(Arguments):
    """Packages to install or check."""

    packages: list[str] = Field(min_length=1)


class ConfigureArguments(Arguments):
    """The environment to switch to."""

    type: Literal["conda", "venv", "venv-uv"]
    conda_name: str = Field("", description="For the type conda")
    venv_path: str = Field("", description="For the type venv")
    uv_venv_path: str = Field("", description="For the type venv-uv")


@dataclass
class CodeExecutor(JsonToolset):
    """The tools, with their storage folder and their chosen environment."""

    runtime: RuntimeCore
    storage: Path
    selection: Selection
    wording = own_words(runner="execute_code", installer="install_dependencies")

    @property
    def type(self) -> str:
        return self.selection.config["type"]

    def failure(self, tool: str, message: str, given: Mapping[str, Any]) -> Body:
        body = {"status": "error", "error": message}
        if tool in ("install_dependencies", "check_installed_packages"):
            body["env_type"] = self.type
        elif isinstance(path := given.get("file_path"), str):
            body["file_path"] = path[:4096]
        return body

    @json_tool("Run Python code in a fresh process in the {self.type} environment.")
    async def execute_code(self, call: ToolContext, arguments: CodeArguments) -> Body | Answer:
        check_sizes(arguments.code, None)
        path = self._create(arguments.filename, arguments.code)
        keys = {"file_path": str(path), "generated_filename": path.name}
        try:
            return await self._run(call, path, keys)
        except RecoilError as error:  # The file is kept, so the reply still names it.
            body = {"status": "error", "error": str(error), **keys}
            return body, Result(Status.ERROR, code=error.code)

    @json_tool(
        "Start a Python file, for code that is too long for one call. Add to it with "
        "append_to_code_file, then run it with execute_code_file."
    )
    async def initialize_code_file(self, _: ToolContext, arguments: NewFileArguments) -> Body:
        path = self._create(arguments.filename, arguments.content)
        return _success(message="The file was created.", file_path=str(path), filename=path.name)

    @json_tool("Add text to the end of an existing file. No newline is added.")
    async def append_to_code_file(self, _: ToolContext, arguments: AppendArguments) -> Body:
        path = self._locate(arguments)
        self.runtime.workspace.files.append(path, arguments.content, create=False)
        return _success(message="The content was added.", file_path=str(path))

    @json_tool("Run a file in a fresh process in the {self.type} environment.")
    async def execute_code_file(self, call: ToolContext, arguments: FileArguments) -> Body | Answer:
        path = self._locate(arguments)
        return await self._run(call, path, {"file_path": str(path)})

    @json_tool("Read a file.")
    async def read_code_file(self, _: ToolContext, arguments: FileArguments) -> Body:
        path = self._locate(arguments)
        self.runtime.resolver.learn_secrets(self.storage)
        page = self.runtime.workspace.files.read(path, limit=MAX_TEXT_CHARS)
        if isinstance(page, Image) or page.next_offset is not None:
            cause = f"{path} is not a text file of up to {MAX_TEXT_CHARS:,} bytes."
            raise RecoilError(ErrorCode.FILE_ERROR, cause, "Read it with execute_code.")
        return _success(content=page.text, file_path=str(path))

    @json_tool("Install packages, such as pandas>=2, in the {self.type} environment.")
    async def install_dependencies(
        self, call: ToolContext, arguments: DependenciesArguments
    ) -> Body:
        env_type, environment = self.type, (await self.selection.prepare()).environment
        names, prefer_pip = arguments.packages, env_type == "venv"
        install = partial(self.runtime.packages.install, environment, names, prefer_pip=prefer_pip)
        report = await complete(call, "install", install, TimeLimit(INSTALL_TIMEOUT_SECONDS))
        # uv reports its work on stderr, where pip and conda keep their warnings.
        output, warned = (report.stdout, report.stderr) if report.stdout else (report.stderr, "")
        said = "\n".join(filter(None, [warned, *word_all(report.notices)]))
        return _success(env_type=env_type, installed_packages=names, output=output, warnings=said)

    @json_tool("Check that packages import in the {self.type} environment.")
    async def check_installed_packages(
        self, call: ToolContext, arguments: DependenciesArguments
    ) -> Body:
        from recoil.compat.mcp_code_executor.import_check import try_import
        from recoil.environments.installed.package_check import check

        env_type, prepared, names = self.type, await self.selection.prepare(), arguments.packages
        listed = dict(zip(names, check(prepared.environment, names), strict=True))
        details = {name: await try_import(call, prepared, found) for name, found in listed.items()}
        missing = [name for name, detail in details.items() if not detail["installed"]]
        body = _success(env_type=env_type, all_installed=not missing, not_installed=missing)
        return body | {"package_details": details}

    @json_tool("Choose the environment for later calls: a type, and the field that matches it.")
    async def configure_environment(self, _: ToolContext, arguments: ConfigureArguments) -> Body:
        given = {field: value for field, value in arguments.model_dump().items() if value}
        previous, chosen = self.selection.config, await self.selection.change(given)
        message = f"Code now runs in the {arguments.type} environment {chosen}."
        return _success(message=message, previous=previous, current=self.selection.config)

    @json_tool("Show the chosen environment.")
    async def get_environment_config(self, _: ToolContext, arguments: Arguments) -> Body:
        return _success(config=self.selection.config)

    async def _run(self, call: ToolContext, path: Path, keys: Body) -> Body | Answer:
        prepared = await self.selection.prepare()
        run = await run_program(call, Program(path), prepared, USUAL_LIMIT, merged=True)
        if run.result.status is Status.OK:
            return _success(output=run.stdout, **keys)
        tail = run.stdout[-min(run.traceback_chars or _ERROR_CHARS, _ERROR_CHARS) :]
        error = self.explained(tail, [*filter(None, [run.ending]), *run.advice])
        return {"status": "error", "error": error, "output": run.stdout, **keys}, run.result

    def _locate(self, arguments: FileArguments) -> Path:
        return self.storage / os.path.expanduser(arguments.file_path)

    def _create(self, filename: str, content: str) -> Path:
        stem = filename.removesuffix(".py") or "code"
        if "/" in stem or "\\" in stem or not stem.isprintable() or len(stem) > _MAX_STEM_CHARS:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"{filename[:80]!r} cannot be a filename.",
                f"Give a plain name of up to {_MAX_STEM_CHARS} characters, with no folder.",
            )
        path = self.storage / f"{stem}_{secrets.token_hex(4)}.py"
        # Nobody knows the name yet, so it needs no atomic write, whose fsync outlasts a whole run.
        self.runtime.workspace.files.append(path, content)
        return path


def _success(**keys: object) -> Body:
    return {"status": "success", **keys}
