"""Running the project's own type checker, for one line to a finding."""

import os
import re
from pathlib import Path

from recoil.environments.reading import read_text
from recoil.errors import ErrorCode, RecoilError
from recoil.projects.tool_runner import ToolOutcome, ToolProgram, ToolRunner, printed

# By checker: its options, and the one that names a settings file above the project.
_CHECKERS = {
    "mypy": (
        "--no-pretty --no-color-output --hide-error-context --show-column-numbers",
        "--config-file",
    ),
    "basedpyright": ("", "--project"),
    "pyright": ("", "--project"),
    "ty": ("check --output-format=concise --color=never", ""),
}
_NAMES_FILES = re.compile(r"^\s*(?:files|packages|modules)\s*=", re.MULTILINE)


def choose_checker(tools: ToolRunner) -> str | None:
    """Pick an installed type checker, preferring one that the project has settings for."""
    present = [name for name in _CHECKERS if name in tools.installed]
    return min(present, key=lambda name: not tools.settings.find(name), default=None)


def _names_files(tools: ToolRunner, settings: Path) -> bool:
    text = read_text(settings, inside=tools.project, root=tools.services.access.root)
    return bool(_NAMES_FILES.search(text or ""))


async def typecheck(tools: ToolRunner) -> ToolOutcome:
    if (name := choose_checker(tools)) is None:
        wanted = next(filter(tools.settings.find, reversed(_CHECKERS)), "mypy, pyright or ty")
        advice = f"Sync the project's packages, or install {wanted}."
        raise RecoilError(ErrorCode.ENV_ERROR, "The environment has no type checker.", advice)
    options, naming_settings = _CHECKERS[name]
    arguments, targets = options.split(), tools.targets()
    file = tools.settings.find(name)
    if file and file.parent != tools.project:
        arguments += [naming_settings, str(file)] if naming_settings else []
        targets = targets or ["."]
    elif name == "mypy" and not (file and _names_files(tools, file)):
        is_given = {"-p", "-m", "--package", "--module"} & {*tools.request.args}
        targets = targets or ([] if is_given else ["."])
    program = ToolProgram(name, (str(tools.launch.python), "-m", name))
    completed = await tools.run(program, [*arguments, *tools.request.args, *targets])
    text = printed(completed)
    if "pyright" in name:  # It gives whole paths, a heading for each file, and lines of detail.
        folder = re.escape(os.path.join(tools.project, ""))
        text = re.sub(rf"^{folder}.*\n|^  {folder}", "", text, flags=re.MULTILINE)
        text = re.sub(r"\n[ \xa0]+", "; ", text)
    return ToolOutcome(completed.exit_code == 0, text, tuple(tools.settings.notices(name)))
