"""Writing, reading and running the files of the storage folder."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from recoil.compat.jobs import MAX_TEXT_CHARS, TimeLimit, run_program
from recoil.compat.json_tools import Answer, Body, JsonTools
from recoil.compat.mcp_code_executor.selection import Selection
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Image, Result, Status
from recoil.server.tool import Arguments, Call, Tool
from recoil.sessions.scripts import Program
from recoil.sessions.validation import check_sizes

_MAX_STEM_CHARS = 200
_ERROR_CHARS = 20_000
_TRACEBACK = "Traceback (most recent call last):"
_FILENAME = "A name for the file; a random suffix is added"


class CodeArguments(Arguments):
    code: str
    filename: str = Field("", description=_FILENAME)


class NewFileArguments(Arguments):
    content: str
    filename: str = Field("", description=_FILENAME)


class FileArguments(Arguments):
    file_path: str = Field(description="As an earlier reply gave it")


class AppendArguments(FileArguments):
    content: str


@dataclass(frozen=True)
class CodeFiles:
    declare: JsonTools
    storage: Path
    selection: Selection

    def tools(self) -> list[Tool[Any]]:
        tool, selection = self.declare.tool, self.selection
        return [
            tool(
                "execute_code",
                lambda: f"Run Python code in a fresh process in the {selection.type} environment.",
                CodeArguments,
                self._execute_code,
            ),
            tool(
                "initialize_code_file",
                "Start a Python file, for code that is too long for one call. Add to it with "
                "append_to_code_file, then run it with execute_code_file.",
                NewFileArguments,
                self._initialize,
            ),
            tool(
                "append_to_code_file",
                "Add text to the end of an existing file. No newline is added.",
                AppendArguments,
                self._append,
            ),
            tool(
                "execute_code_file",
                lambda: f"Run a file in a fresh process in the {selection.type} environment.",
                FileArguments,
                self._execute_file,
            ),
            tool("read_code_file", "Read a file.", FileArguments, self._read),
        ]

    async def _execute_code(self, call: Call, arguments: CodeArguments) -> Answer:
        check_sizes(arguments.code, None)
        path = self._create(arguments.filename, arguments.code)
        keys = {"file_path": str(path), "generated_filename": path.name}
        try:
            return await self._run(call, path, keys)
        except RecoilError as error:  # The file is kept, so the reply still names it.
            body = {"status": "error", "error": str(error), **keys}
            return Answer(body, Result(Status.ERROR, code=error.code))

    async def _execute_file(self, call: Call, arguments: FileArguments) -> Answer:
        path = self._locate(arguments.file_path)
        return await self._run(call, path, {"file_path": str(path)})

    async def _initialize(self, _: Call, arguments: NewFileArguments) -> Body:
        path = self._create(arguments.filename, arguments.content)
        return {
            "status": "success",
            "message": "The file was created.",
            "file_path": str(path),
            "filename": path.name,
        }

    async def _append(self, call: Call, arguments: AppendArguments) -> Body:
        path = self._locate(arguments.file_path)
        call.runtime.files.append(path, arguments.content, create=False)
        return {"status": "success", "message": "The content was added.", "file_path": str(path)}

    async def _read(self, call: Call, arguments: FileArguments) -> Body:
        path = self._locate(arguments.file_path)
        call.runtime.resolver.learn_secrets(self.storage)
        page = call.runtime.files.read(path, limit=MAX_TEXT_CHARS)
        if isinstance(page, Image) or page.next_offset is not None:
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"{path} is not a text file of up to {MAX_TEXT_CHARS:,} bytes.",
                "Read it with execute_code.",
            )
        return {"status": "success", "content": page.text, "file_path": str(path)}

    async def _run(self, call: Call, path: Path, keys: Body) -> Answer:
        prepared = await self.selection.prepare()
        run = await run_program(call, Program(path), prepared, TimeLimit(), merged=True)
        if run.result.status is Status.OK:
            return Answer({"status": "success", "output": run.stdout, **keys}, run.result)
        tail = run.stdout[-_ERROR_CHARS:]
        said = [run.ending, *run.advice]
        error = self.declare.explained(tail[max(tail.find(_TRACEBACK), 0) :], said)
        return Answer({"status": "error", "error": error, "output": run.stdout, **keys}, run.result)

    def _locate(self, file_path: str) -> Path:
        return self.storage / os.path.expanduser(file_path)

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
        self.declare.runtime.files.append(path, content)
        return path
