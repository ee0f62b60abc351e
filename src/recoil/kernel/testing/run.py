"""Setting up and reporting a test run, beyond what any script needs."""

from __future__ import annotations

import builtins
import sys
from typing import Any

from ..cell import stdin
from ..hooks import bytecode, imports
from ..protocol.server_connection import to_server
from ..protocol.wire import Message
from . import warm_imports

_ADAPTED_TO_THE_SANDBOX = {"signal", "multiprocessing.context"}
_sessions: list[Any] = []


def leave_libraries_alone() -> None:
    """Remove the kernel's adapters, so that tests find libraries as they are in a shell."""
    for name in imports._adapters.keys() - _ADAPTED_TO_THE_SANDBOX:
        del imports._adapters[name]
    imports._provided.clear()
    imports.when_imported("coverage", _hide_kernel_from)


def begin(start: Message) -> None:
    leave_libraries_alone()
    if start["prompts"]:
        vars(sys).update(stdin=(prompts := stdin.CellStdin()), __stdin__=prompts)
        prompts.begin(0)
    if start["module"] == "pytest":
        warm_imports.watch()
        _adapt_pytest(builtins.__import__("pytest"))


def end() -> None:
    if _sessions and not to_server.in_fork:
        report = {"collected": _sessions[0].testscollected, "imports": warm_imports.recorded}
        to_server.wire.send({"op": "tested", **report})


def _adapt_pytest(pytest: Any) -> None:
    rewrite: Any = sys.modules["_pytest.assertion.rewrite"]
    read, initialize = rewrite._read_pyc, pytest.Session.__init__

    def read_unless_stale(source: Any, compiled: Any, *more: Any, **named: Any) -> Any:
        is_stale = imports.is_projects(str(source)) and bytecode.may_be_stale(compiled, source)
        return None if is_stale else read(source, compiled, *more, **named)

    def note_session(session: Any, *arguments: Any, **named: Any) -> None:
        initialize(session, *arguments, **named)
        if not _sessions:  # The tests may start sessions of their own.
            _sessions.append(session)

    rewrite._read_pyc, pytest.Session.__init__ = read_unless_stale, note_session


def _hide_kernel_from(coverage: Any) -> None:
    initialize = coverage.Coverage.__init__

    def omit_kernel(self: Any, *arguments: Any, **named: Any) -> None:
        initialize(self, *arguments, **named)
        omitted = self.get_option("run:omit") or ()
        self.set_option("run:omit", [*omitted, f"{imports.KERNEL_FOLDER}*"])

    coverage.Coverage.__init__ = omit_kernel
