"""An installer's failure, told briefly."""

import re

from recoil.errors import ErrorCode, RecoilError
from recoil.masking import Masker
from recoil.processes.launch import Completed

HEAD_LINES = 6
TAIL_LINES = 12
MAX_REASON_CHARS = 1500

_FIRST_ERROR = re.compile(r"^(error|ERROR|critical|\w+Error)\b", re.MULTILINE)


class InstallerFailed(RecoilError):
    """Keeps the installer's whole output beside the reason."""

    def __init__(self, done: Completed, masker: Masker, next_step: str) -> None:
        self.stdout, self.stderr = masker.mask(done.stdout), masker.mask(done.stderr)
        reason = _reason(self.stderr) or _reason(self.stdout) or f"exit code {done.exit_code}"
        super().__init__(ErrorCode.PACKAGE_ERROR, f"The installer failed: {reason}\n", next_step)

    def __str__(self) -> str:
        return self.cause + self.next_step


def _reason(output: str) -> str:
    """From the first error on; of a long build log, the start and the end."""
    first = _FIRST_ERROR.search(output)
    lines = [line.strip() for line in output[first.start() if first else 0 :].splitlines()]
    lines = [line for line in lines if line and not line.startswith("hint: Build failures")]
    if len(lines) > HEAD_LINES + TAIL_LINES:
        lines[HEAD_LINES:-TAIL_LINES] = ["..."]
    text = "\n".join(lines).removeprefix("error: ")
    half = MAX_REASON_CHARS // 2
    return text if len(text) <= MAX_REASON_CHARS else f"{text[:half]} ... {text[-half:]}"
