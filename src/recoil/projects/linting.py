"""Lint and format, with the project's own tools and settings where it has them."""

import re
from contextlib import suppress
from pathlib import Path

from ruff import find_ruff_bin  # type: ignore[import-untyped]

from recoil.environments.reading import Table, read_toml, table
from recoil.errors import RecoilError
from recoil.model.notices import projects as project_notices
from recoil.projects.settings_files import SettingsFiles
from recoil.projects.tool_runner import ToolOutcome, ToolProgram, ToolRunner, printed

SNIPPET = "snippet.py"
_ISOLATING = {"ruff": ("--isolated",), "black": ()}
# black's settings that ruff has too.
_FROM_BLACK = {
    "line-length": "line-length={}",
    "skip-string-normalization": "format.quote-style='preserve'",
    "skip-magic-trailing-comma": "format.skip-magic-trailing-comma=true",
}


def own_ruff() -> ToolProgram:
    binary = Path(find_ruff_bin()).resolve()
    return ToolProgram("Recoil's ruff", (str(binary),), _ISOLATING["ruff"], read=(binary,))


class LintTools:
    """The linter and the formatter of one project."""

    def __init__(self, tools: ToolRunner) -> None:
        self._tools, files = tools, tools.settings
        self._black, self._ruff = _settings(files, "black"), _settings(files, "ruff")
        self.linter = _installed(tools, "ruff") or own_ruff()
        # Many projects lint with ruff and format with black.
        prefers_black = files.find("black") or "format" not in self._ruff
        self.formatter = (prefers_black and _installed(tools, "black")) or self.linter

    async def lint(self) -> ToolOutcome:
        fix = bool(self._tools.request.fix)
        options = ["check", "--no-cache", "--output-format=concise", "--fix" if fix else "--no-fix"]
        ok, text = await self._run(self.linter, options, write=fix)
        hint = [project_notices.fixes_available()] if not fix and "[*]" in text else []
        return ToolOutcome(ok, text, (*self._tools.settings.notices("ruff"), *hint))

    async def format(self) -> ToolOutcome:
        write, uses_black = self._tools.request.fix is not False, self.formatter is not self.linter
        options = [] if write else ["--check", "--diff"] if uses_black else ["--diff"]
        notices = [] if write else [project_notices.nothing_formatted()]
        notices += self._tools.settings.notices("black" if uses_black else "ruff")
        if not uses_black:
            options = ["format", "--no-cache", *self._borrowed_from_black(), *options]
            if self._black:
                notices.append(project_notices.black_missing())
        return ToolOutcome(*await self._run(self.formatter, options, write=write), tuple(notices))

    async def _run(self, program: ToolProgram, options: list[str], write: bool) -> tuple[bool, str]:
        """Run the tool.

        The request's options replace those in `options`: ruff refuses one given twice.
        """
        args = self._tools.request.args
        given = {arg.partition("=")[0] for arg in args} - {"--config"}
        kept = [option for option in options if option.partition("=")[0] not in given]
        done = await self._tools.run(program, [*kept, *args, *inputs(self._tools, write=write)])
        return done.exit_code == 0, printed(done)

    def _borrowed_from_black(self) -> list[str]:
        if "format" in self._ruff:
            return []
        settings = {key.replace("_", "-"): value for key, value in self._black.items()}
        return [
            f"--config={template.format(settings[key])}"
            for key, template in _FROM_BLACK.items()
            if re.fullmatch(r"[1-9]\d*|true", str(settings.get(key)).lower())  # As text too.
        ]


def inputs(tools: ToolRunner, *, write: bool = False) -> list[str]:
    """The arguments, the same for ruff and black, that say what to work on."""
    if tools.request.code is not None:
        return [f"--stdin-filename={SNIPPET}", "-"]
    return ["--", *(tools.targets(write=write) or ["."])]


def _installed(tools: ToolRunner, name: str) -> ToolProgram | None:
    if name not in tools.installed:
        return None
    command = (str(tools.launch.python), "-m", name)
    return ToolProgram(f"the project's {name}", command, _ISOLATING[name])


def _settings(files: SettingsFiles, tool: str) -> Table:
    """The tool's settings. Empty if the file is missing or invalid, which the tool reports."""
    if file := files.find(tool):
        with suppress(RecoilError):
            stated = read_toml(file, inside=file.parent)
            return table(stated, "tool", tool) if file.name == "pyproject.toml" else stated
    return {}
