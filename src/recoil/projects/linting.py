"""Lint and format, with the project's own tools and settings where it has them."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ruff import find_ruff_bin  # type: ignore[import-untyped]

from recoil.environments.reading import Table, read_toml, table
from recoil.errors import RecoilError
from recoil.model.notices import Notice, notice
from recoil.projects.settings_files import SettingsFiles
from recoil.projects.tool_runner import Outcome, ToolProgram, ToolRunner, printed

SNIPPET = "snippet.py"
_ISOLATING = {"ruff": ("--isolated",), "black": ()}
# black's settings that ruff has too.
_FROM_BLACK = {
    "line-length": "line-length={:d}",
    "skip-string-normalization": "format.quote-style='preserve'",
    "skip-magic-trailing-comma": "format.skip-magic-trailing-comma=true",
}


def own_ruff() -> ToolProgram:
    binary = Path(find_ruff_bin()).resolve()
    return ToolProgram("Recoil's ruff", (str(binary),), _ISOLATING["ruff"], read=(binary,))


class LintTools:
    """Picks the tools for one project. `installed` names its environment's distributions."""

    def __init__(self, files: SettingsFiles, python: Path, installed: Collection[str]) -> None:
        self._black, self._ruff = _settings(files, "black"), _settings(files, "ruff")
        self.linter = _installed(python, "ruff") if "ruff" in installed else own_ruff()
        # Many projects lint with ruff and format with black.
        prefers_black = bool(files.find("black")) or "format" not in self._ruff
        self._uses_black = prefers_black and "black" in installed
        self.formatter = _installed(python, "black") if self._uses_black else self.linter

    async def lint(self, bench: ToolRunner) -> Outcome:
        fix = bool(bench.request.fix)
        options = ["--no-cache", "--output-format=concise", "--fix" if fix else "--no-fix"]
        arguments = ["check", *_merged(options, bench), *inputs(bench, write=fix)]
        completed = await bench.run(self.linter, arguments)
        text = printed(completed)
        hint = ["Pass fix=true to apply the fixes."] if not fix and "[*]" in text else []
        return Outcome(completed.exit_code == 0, text, (*bench.settings.notices("ruff"), *hint))

    async def format(self, bench: ToolRunner) -> Outcome:
        write = bench.request.fix is not False
        options = [] if write else ["--check", "--diff"] if self._uses_black else ["--diff"]
        notices: list[Notice | str] = [] if write else ["No file was changed, since fix is false."]
        notices += bench.settings.notices("black" if self._uses_black else "ruff")
        if not self._uses_black:
            options = ["format", "--no-cache", *self._borrowed_from_black(), *options]
            if self._black:
                notices.append(notice("black_missing"))
        arguments = [*_merged(options, bench), *inputs(bench, write=write)]
        completed = await bench.run(self.formatter, arguments)
        return Outcome(completed.exit_code == 0, printed(completed), tuple(notices))

    def _borrowed_from_black(self) -> list[str]:
        if "format" in self._ruff:
            return []
        settings = {key.replace("_", "-"): value for key, value in self._black.items()}
        return [
            f"--config={template.format(value)}"
            for key, template in _FROM_BLACK.items()
            if isinstance(value := settings.get(key), int) and value
        ]


def inputs(bench: ToolRunner, *, write: bool = False) -> list[str]:
    """The arguments, the same for ruff and black, that say what to work on."""
    if bench.request.code is not None:
        return [f"--stdin-filename={SNIPPET}", "-"]
    return ["--", *(bench.targets(write=write) or ["."])]


def _merged(options: list[str], bench: ToolRunner) -> list[str]:
    """`options`, then the request's own, which replace them: ruff refuses one given twice."""
    given = {arg.partition("=")[0] for arg in bench.request.args} - {"--config"}
    return [*(o for o in options if o.partition("=")[0] not in given), *bench.request.args]


def _installed(python: Path, name: str) -> ToolProgram:
    return ToolProgram(f"the project's {name}", (str(python), "-m", name), _ISOLATING[name])


def _settings(files: SettingsFiles, tool: str) -> Table:
    """Empty if the file is missing or invalid. The tool itself then says what is wrong with it."""
    if file := files.find(tool):
        with suppress(RecoilError):
            stated = read_toml(file, inside=file.parent)
            return table(stated, "tool", tool) if file.name == "pyproject.toml" else stated
    return {}
