"""The runner: a new process that waits to be told to become a kernel, a script or a command."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
from typing import Any, NoReturn

from .hooks import imports
from .protocol.server_connection import to_server
from .protocol.wire import Message, Wire

_COMMAND_NOT_FOUND = 127


def main(role: str, numbers: list[int]) -> None:
    # A server started in the background passes on an ignored or blocked SIGINT.
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    if sys.platform == "win32":  # The only interrupt that can be sent to one process there.
        _signal.signal(_signal.SIGBREAK, lambda *_: _signal.raise_signal(_signal.SIGINT))
    if role == "template":
        os.set_inheritable(numbers[0], False)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        wire, inherited = _fork_from_template(Wire(numbers[0])), []
    else:
        fds = [_inherit(number) for number in numbers]
        wire, inherited = Wire(fds[0], fds[1]), fds[2:]
        _adapt_libraries()
    start = wire.receive()
    if start is None:
        os._exit(0)
    streams = dict(zip(start["streams"], start.get("fds") or inherited))
    if "stdin" in streams:
        os.dup2(streams["stdin"], 0)
        os.close(streams["stdin"])
    stdout = streams["stdout"]
    os.dup2(stdout, 1)
    os.dup2(stdout, 2)
    to_server.attach(wire, stdout, streams.get("stderr", stdout), streams.get("tool_calls"))
    if "root" in streams:
        from . import roots

        roots.enter(streams["root"])
    if start["role"] == "command":
        _become(start)
    _prepare_python(start)
    if start.get("report_files"):
        from .hooks import file_reports

        file_reports.install()
    if start["role"] == "script":
        from . import script

        script.run(start)
    from . import kernel

    kernel.Kernel(start).serve()


def _inherit(number: int) -> int:
    if sys.platform == "win32":
        import msvcrt

        number = msvcrt.open_osfhandle(number, os.O_BINARY)
    os.set_inheritable(number, False)
    return number


def _fork_from_template(wire: Wire) -> Wire:
    request = wire.receive()
    if request is None or not hasattr(os, "fork"):
        wire.send({"op": "reply"})
        os._exit(0)
    from .supervise import preload, template

    if not sys.flags.no_site:  # Loaded once here, not in each fork.
        from . import kernel, script  # noqa: F401

        _adapt_libraries()
    unsafe = preload.run(request["imports"], wire.fd) if request["imports"] else None
    wire.send({"op": "reply", "forks": True, "unsafe": unsafe, "size_bytes": preload.size()})
    return template.serve(wire)


def _adapt_libraries() -> None:
    from .display import libraries

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    libraries.adapt()
    imports.when_imported("signal", _restart_file_calls)
    imports.provide("mcp_tools", _build_mcp_tools)
    if os.environ.get("RECOIL_NO_UNIX_SOCKETS"):
        imports.when_imported("multiprocessing.context", _avoid_forkserver)


def _restart_file_calls(signal: Any) -> None:
    from .hooks import restarts

    restarts.adapt(signal)


def _build_mcp_tools() -> Any:
    from .mcp_tools import public_module

    return public_module.build()


def _avoid_forkserver(context: Any) -> None:
    default = context._default_context
    if default._default_context.get_start_method() == "forkserver":
        default._default_context = context._concrete_contexts["spawn"]


def _prepare_python(start: Message) -> None:
    """Give the user's code its working folder, its import path and an empty `__main__`."""
    try:
        os.chdir(start["cwd"])  # The folder may have been made anew since the template started.
    except OSError as error:
        _refuse({"failure": f"Cannot work in {start['cwd']}: {error.strerror}."})
    if to_server.wire.carries_descriptors:
        from .supervise import preload

        if preload.is_shadowed(start["path"]):
            _refuse({"shadowed": True})
        if preload.is_edited():
            _refuse({})
    sys.path[:0] = imports.project_path[:] = start["path"]
    module = type(sys)("__main__")
    vars(module).update(__builtins__=sys.modules["builtins"])
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    sys.modules["__main__"] = module


def _refuse(reason: Message) -> NoReturn:
    to_server.wire.send({"op": "reply", **reason})
    os._exit(0)


def _sandbox_variables() -> dict[str, str]:
    """The environment variables that the sandbox added, such as the address of its proxy."""
    added = (n for n in os.environ if n.lower().endswith("_proxy") or n.startswith("RECOIL_"))
    return {name: os.environ[name] for name in added}


def _become(start: Message) -> NoReturn:
    """Replace this process with the command that `start` gives."""
    argv = start["argv"]
    to_server.announce()
    try:
        os.chdir(start["cwd"])
        if sys.platform == "win32":  # There, exec leaves a new process behind and returns at once.
            import subprocess

            os._exit(subprocess.call(argv, env=start["variables"]))
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them; others do not.
            _signal.signal(number, _signal.SIG_DFL)
        os.execvpe(argv[0], argv, {**start["variables"], **_sandbox_variables()})
    except (OSError, ValueError) as error:
        os.write(2, f"Cannot run {argv[0]}: {error}\n".encode(errors="backslashreplace"))
    os._exit(_COMMAND_NOT_FOUND)
