"""Turns an installer's failure into a short error."""

import re

from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode
from recoil.model.notices import Notice
from recoil.processes.launch import Completed
from recoil.render.errors import AdvisedError

HEAD_LINES = 6
TAIL_LINES = 12
MAX_REASON_CHARS = 1500

_FIRST_ERROR = re.compile(r"^(error|ERROR|critical|\w+Error)\b", re.MULTILINE)


class InstallerFailed(AdvisedError):
    """An installer exited with an error. `stderr` is its whole error output."""

    stderr = ""

    def __str__(self) -> str:
        return self.cause + self.next_step


def checked(services: EnvironmentServices, done: Completed, next_step: Notice | str) -> Completed:
    """Return `done` if the installer succeeded, and raise InstallerFailed otherwise."""
    if done.exit_code == 0:
        return done
    stdout, stderr = map(services.masker.mask, (done.stdout, done.stderr))
    reason = _reason(stderr) or _reason(stdout) or f"exit code {done.exit_code}"
    error = InstallerFailed(ErrorCode.PACKAGE_ERROR, f"The installer failed: {reason}\n", next_step)
    error.stderr = stderr
    raise error


def _reason(output: str) -> str:
    """The output from the first error on. A long build log is cut to its start and end."""
    first = _FIRST_ERROR.search(output)
    lines = [line.strip() for line in output[first.start() if first else 0 :].splitlines()]
    lines = [line for line in lines if line and not line.startswith("hint: Build failures")]
    if len(lines) > HEAD_LINES + TAIL_LINES:
        lines[HEAD_LINES:-TAIL_LINES] = ["..."]
    text = "\n".join(lines).removeprefix("error: ")
    half = MAX_REASON_CHARS // 2
    return text if len(text) <= MAX_REASON_CHARS else f"{text[:half]} ... {text[-half:]}"
