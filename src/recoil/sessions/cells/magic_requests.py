"""Answering a kernel that runs magics: IPython's syntax as Python, and `%pip`."""

import asyncio
import os
import re
import shlex
from pathlib import Path

from recoil.environments.reading import read_text
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import forks as fork_notices
from recoil.model.notices import magics as magic_notices
from recoil.model.notices import sandbox as sandbox_notices
from recoil.output.transcript import Transcript
from recoil.processes.channel import Message
from recoil.render.errors import AdvisedError, advice_of
from recoil.sessions.services import Services

_SHELL_LINE = re.compile(r"^[ \t]*[!%](.*)", re.MULTILINE)
# Output is summed up anyway, so what would only hide it is dropped.
_REDIRECTION = re.compile(r"\s+(?:[12&]?>>? ?(?:/dev/null|&1)|\|\s*(?:tail|head|grep)\b[^;&]*)")
_HARMLESS = re.compile(
    r"-[qyU]+|--(quiet|yes|upgrade|user|system|no-cache-dir|no-input|break-system-packages)"
)


async def answer(
    services: Services,
    prepared: ResolvedEnvironment,
    code: str,
    transcript: Transcript,
    question: Message,
) -> Message:
    """`code` is that of the running cell, and `prepared` is where it runs."""
    try:
        if "transform" in question:
            return await asyncio.to_thread(_transform, str(question["transform"]))
        return {"text": await _install(services, prepared, code, transcript, question)}
    except Exception as raised:
        error = RecoilError.wrapping(raised)
        if advice := advice_of(error, sandbox_notices.blocked):
            transcript.notice(advice)  # So that the user can be asked.
            return {"error": services.masker.mask(error.cause)}
        return {"error": services.masker.mask(str(error))}


def _transform(source: str) -> Message:
    from recoil.sessions.cells import ipython_syntax

    if parts := ipython_syntax.split_cell_magic(source):
        return {"cell_magic": parts}
    python = ipython_syntax.to_python(source)
    return {"python": python} if python else {}


async def _install(
    services: Services,
    prepared: ResolvedEnvironment,
    code: str,
    transcript: Transcript,
    question: Message,
) -> str:
    from recoil.environments.install.packages import Packages

    command = str(question.get("install"))
    # An install reaches the network where code cannot, so only the cell's author may ask for one.
    written = _SHELL_LINE.findall(re.sub(r"\\\r?\n", " ", code))
    found = re.search(r"\s((?:un)?install)\b(.*)", _REDIRECTION.sub("", command))
    if not found or command.split() not in map(str.split, written) or re.search("[{$]", found[2]):
        raise _refusal("An install must stand in the running cell, with its names written out.")
    names, upgrades = _requirements(services, found[2], Path(str(question.get("folder"))))
    packages = Packages(services.resolver)
    change = packages.install if found[1] == "install" else packages.uninstall
    report = await change(
        prepared.environment, names, project=prepared.launch.cwd, on_output=transcript.show_progress
    )
    for said in report.notices:
        transcript.notice(said)
    if upgrades and not report.installed:
        transcript.notice(magic_notices.upgrade_needs_version())
    if services.fork_files:
        transcript.notice(fork_notices.installed_from_fork())
    return report.summary


def _requirements(services: Services, line: str, folder: Path) -> tuple[list[str], bool]:
    """What `packages` would be given, and whether the line asks for an upgrade."""
    try:
        words = shlex.split(re.sub(r"\s#.*|\s(-c|--channel)[ =]conda-forge\b", "", line))
    except ValueError as error:
        raise _refusal(f"The line cannot be read: {error}.") from None
    names, remaining = list[str](), iter(words)
    for word in remaining:
        if word in ("-r", "--requirement"):
            path = services.access.resolve(folder / next(remaining, ""))
            if (text := read_text(path, inside=path.parent, root=services.access.root)) is None:
                raise _refusal(f"There is no file {path}.")
            names += filter(None, map(str.strip, re.sub(r"(?m)(^|\s)#.*", "", text).splitlines()))
        elif word in ("-e", "--editable"):
            names.append(f"-e {folder / os.path.expanduser(next(remaining, ''))}")
        elif word in ("&&", "||", "|", ">") or word.endswith(";"):
            raise _refusal("An install must be alone on its line.")
        elif not _HARMLESS.fullmatch(word):
            names.append(str(folder / word) if word.startswith(".") else word)
    return names, any(re.fullmatch(r"-\w*U\w*|--upgrade", word) for word in words)


def _refusal(cause: str) -> RecoilError:
    return AdvisedError(ErrorCode.INVALID_ARGUMENT, cause, magic_notices.other_way_to_install())
