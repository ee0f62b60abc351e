"""Advice for a program that the user has, and that code cannot find or start."""

import os
import re
import shutil
from pathlib import Path

from recoil.model.notices import sandbox as sandbox_notices
from recoil.sandbox.advice.failure import Advice, Failure, blocked
from recoil.sandbox.base_env import users_search_path
from recoil.sandbox.consent import is_too_wide
from recoil.sandbox.layout import Level, level_of
from recoil.sandbox.resolved_access import ResolvedAccess

# A desktop client often starts the server without the PATH of the user's shell.
_USUAL_FOLDERS = ("~/.local/bin", "~/bin", "~/.cargo/bin", "~/go/bin")
_MAX_NAMES = 10
# How sh, bash, env, xargs and make report a program that they could not start.
_NOT_STARTED = re.compile(
    r"^(?:\S*sh|\S*env|xargs|make\S*): (?:.{0,200}: )?['\u2018]?([^:'\u2019\n]{1,500})['\u2019]?: "
    r"(?:No such file or directory|Permission denied)$"
    r"|: ([^:\n]{1,500}): (?:command )?not found$",
    re.MULTILINE,
)
# How a shell and subprocess report a program that the seccomp filter has ended.
_ENDED_BY_FILTER = re.compile(r"Bad system call|Signals\.SIGSYS")


def about_programs(failure: Failure, resolved: ResolvedAccess) -> Advice:
    if _ENDED_BY_FILTER.search(failure.messages):
        return sandbox_notices.foreign_program()
    names = ["".join(groups) for groups in _NOT_STARTED.findall(failure.messages)]
    if "subprocess.py" in failure.text:
        names += [path for error in failure.errors for path in error.paths]
        names += re.findall(r"\[Errno (?:2|13)\] [\w ]+: '([^'\\\n]+)'$", failure.messages, re.M)
    for name in names[-_MAX_NAMES:]:
        if name.isprintable() and (place := _hidden_place(name, failure.cwd, resolved)):
            return blocked("program", name, resolved, "read", place)
    return None


def _hidden_place(name: str, cwd: Path, resolved: ResolvedAccess) -> Path | None:
    """The first hidden folder that starting the program needs: its own, then a link's target's."""
    folders = [*users_search_path(), *map(os.path.expanduser, _USUAL_FOLDERS)]
    found = shutil.which(cwd / name if os.sep in name else name, path=os.pathsep.join(folders))
    if not found:
        return None
    as_found = Path(os.path.realpath(os.path.dirname(found)), os.path.basename(found))
    for program in (as_found, Path(os.path.realpath(found))):
        folder = program.parent
        is_hidden = level_of(folder, resolved.for_code) == Level.HIDDEN
        if is_hidden and not resolved.is_recoils(program):
            if os.path.exists(folder.parent / "pyvenv.cfg"):  # As pipx and `uv tool` install it.
                return folder.parent
            return program if is_too_wide(folder) else folder
    return None
