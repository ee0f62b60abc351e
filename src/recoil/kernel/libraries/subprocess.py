"""`subprocess`: a woken kernel is not the parent of the processes that it remembers."""

from __future__ import annotations

from typing import Any

from ..checkpoint.children import KILLED, LOST_CHILD


def _disown_popen(child: Any) -> str | None:
    if child.returncode is not None or not child._child_created:
        return None
    child.returncode = KILLED
    # A thread that is waiting for it would take a missing child for one that succeeded.
    child._handle_exitstatus = lambda *_, **__: None
    return LOST_CHILD


DISOWN = {"subprocess.Popen": _disown_popen}
