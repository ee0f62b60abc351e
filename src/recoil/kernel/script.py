"""Running a program as `python FILE` or `python -m MODULE` would."""

from __future__ import annotations

import _io
import _signal  # type: ignore[import-not-found]
import os
import sys

from . import shutdown, writers
from .cell import stdin, tracebacks
from .display import images
from .hooks import bytecode, imports
from .protocol.server_connection import to_server

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .protocol.wire import Message

_CANNOT_OPEN = 2


def run(start: Message) -> NoReturn:
    preloaded = len(sys.modules)
    namespace = vars(sys.modules["__main__"])
    # The template's object remembers facts about the null device.
    reader = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115
    reader.buffer.raw.name = "<stdin>"  # type: ignore[attr-defined]
    vars(sys).update(stdin=reader, __stdin__=reader)
    bytecode.watch_project()
    code, interrupted = _execute(start, namespace)
    try:
        if start["tests"]:
            from .testing import run

            run.end()
        else:
            images.send_changed_figures()
    except Exception as error:
        os.write(2, tracebacks.render(error).encode(errors="backslashreplace"))
    shutdown.run_exit_handlers()
    shutdown.finalize([namespace, *_project_namespaces(preloaded)])
    if interrupted and sys.platform != "win32":
        writers.flush_output()
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        os.kill(os.getpid(), _signal.SIGINT)
    shutdown.leave(code)


def _execute(start: Message, namespace: dict[str, Any]) -> tuple[int, bool]:
    module, path, arguments = start["module"], start["file"], start["args"]
    sys.argv[:] = ["-m" if module else start["argv0"], *arguments]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[1:] = ["-m", module, *arguments] if module else sys.argv
    try:
        to_server.announce()
        if start["tests"]:
            from .testing import run

            run.begin(start)
        if module or os.path.isdir(path):
            import runpy

            runpy._run_module_as_main(module or "__main__", bool(module))  # type: ignore[attr-defined]
        else:
            exec(_compile(path, namespace), namespace)
    except BaseException as error:
        if not start["tests"]:
            _report(error, module)
        return shutdown.exit_code(error), isinstance(error, KeyboardInterrupt)
    return 0, False


def _report(error: BaseException, module: str | None) -> None:
    """Send an exception to the server before it is printed, so that its text can be told apart."""
    try:
        uncaught = _failed_import(error, module) if isinstance(error, SystemExit) else error
        if uncaught is not None:
            writers.flush_output()
            described = tracebacks.describe(tracebacks.trim(uncaught))
            stdin.ask_server({"op": "raised", "error": described, "printed": uncaught is error})
    except BaseException:  # The program may have closed the channel. It must still end as it would.
        pass


def _failed_import(ending: SystemExit, module: str | None) -> BaseException | None:
    """The missing module that made the program, or `python -m` itself, give up."""
    reason = ending.__context__ if ending.code else None
    if module and type(reason).__module__ == "runpy":
        parts = module.split(".")
        for name in (".".join(parts[: end + 1]) for end in range(len(parts))):
            if name not in sys.modules:
                return ModuleNotFoundError(f"No module named {name!r}", name=name)
    return reason if isinstance(reason, ModuleNotFoundError) else None


def _compile(path: str, namespace: dict[str, Any]) -> Any:
    try:
        with _io.FileIO(path) as file:
            source = file.readall()
    except OSError as error:
        print(f"{sys.executable}: can't open file {path!r}: {error}", file=sys.stderr)
        raise SystemExit(_CANNOT_OPEN) from None
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader("__main__", path)
    namespace.update(__file__=path, __cached__=None, __loader__=loader)
    return compile(source, path, "exec", dont_inherit=True)


def _project_namespaces(preloaded: int) -> list[dict[str, Any]]:
    # Only the newest modules: even a look at the others would copy the pages that they are on.
    newest = zip(range(len(sys.modules) - preloaded), reversed(sys.modules.values()))
    namespaces = [vars(module) for _, module in newest if type(module) is type(sys)]
    return [
        namespace
        for namespace in namespaces
        if isinstance(path := namespace.get("__file__"), str) and imports.is_projects(path)
    ]
