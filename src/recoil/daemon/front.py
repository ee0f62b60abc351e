"""The start of `recoil serve` and `recoil run`: finding a kept runtime, or starting one.

It parses no settings, which would take longer than all the rest. It shows its command line to each
runtime that is kept for the folder, and the runtime says whether they match its own.
"""

import os
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from recoil.base.own_folders import own_folder
from recoil.daemon import link
from recoil.daemon.link import Link, Message

# A runtime that is silent for longer is taken to hang.
_ANSWER_SECONDS = 10
_SAVING_SECONDS = 120
_MAX_LOG_BYTES = 1 << 20


class Front:
    """Connects one command line to a runtime. `arguments` start with `serve` or `run`."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = list(arguments)
        self._runtimes = link.runtimes_folder(own_folder("data"))
        self._greeter = None
        self._was_declined = False
        if arguments[0] == "serve" and sys.platform != "win32":
            from recoil.daemon import greeter

            if greeter.has_usual_listing(arguments):
                self._greeter = greeter.Greeter()

    def hand_over(self) -> Message:
        """Stop answering the client, and return the conversation so far."""
        return self._greeter.hand_over() if self._greeter else {}

    def use_new_runtime(self, program: Sequence[str]) -> NoReturn:
        """Start `program` as a detached runtime, unless one has appeared meanwhile, and use it.

        `program` gets the descriptor of a link as its last argument.
        """
        import fcntl

        os.makedirs(self._runtimes, mode=0o700, exist_ok=True)
        with open(os.path.join(self._runtimes, "lock"), "wb") as lock:
            if self._arguments[0] == "run":  # Commands that start together share one runtime.
                fcntl.flock(lock, fcntl.LOCK_EX)
            found = self.find() or self._start(program)
        self.use(*found)

    def find(self) -> tuple[Link, Message] | None:
        for stem in link.files_in(self._runtimes, link.RECORD):
            if link.read_record(stem).get("folder") != self._folder():
                continue
            with suppress(OSError):
                if connection := link.connect(stem):
                    runtime = Link(connection)
                    answer = self._offer(runtime, _ANSWER_SECONDS)
                    if "options" in answer:
                        return runtime, answer["options"]
                    self._was_declined |= "declined" in answer
                    runtime.close()
        return None

    def _start(self, program: Sequence[str]) -> tuple[Link, Message]:
        import subprocess

        path = os.path.join(self._runtimes, "log")
        ours, theirs = socket.socketpair()
        with theirs, open(path, "ab") as log:
            if log.tell() > _MAX_LOG_BYTES:
                log.truncate(0)
            # Clients kill a server's process group, and wait for its pipes to close.
            subprocess.run(
                [*program, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        runtime = Link(ours)
        answer = self._offer(runtime, None)
        if "options" not in answer:
            sys.exit(f"Error: {answer.get('error', f'The runtime did not start. See {path}.')}")
        if self._was_declined and self._arguments[0] == "run":
            print(
                "[recoil] This session starts empty: the project's other sessions have other "
                "settings, or a client, or do not answer. `recoil sessions` lists them.",
                file=sys.stderr,
            )
        return runtime, answer["options"]

    def _folder(self) -> str | None:
        try:
            return link.named_folder(self._arguments, os.environ)
        except FileNotFoundError:  # The current folder is gone.
            return None

    def _offer(self, runtime: Link, timeout: float | None) -> Message:
        try:
            cwd = os.getcwd()
        except FileNotFoundError:
            cwd = os.sep
        offer = {"arguments": self._arguments, "cwd": cwd, "env": dict(os.environ)}
        runtime.send({"op": "offer", "build": link.build(), "folder": self._folder(), **offer})
        answer = runtime.receive(timeout)
        # Its saves are to be there before its successor looks for them.
        return runtime.receive(_SAVING_SECONDS) if "ending" in answer else answer

    def use(self, runtime: Link, options: Message) -> NoReturn:
        if self._arguments[0] == "run":
            _run(runtime, options)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        runtime.send(self.hand_over(), fds=[0, 1])
        _receive(runtime)
        os._exit(0)


def begin() -> Front:
    """Make this process's front. If a kept runtime accepts the command line, this never returns."""
    front = Front(sys.argv[1:])
    if found := front.find():
        front.use(*found)
    return front


def _run(runtime: Link, options: Message) -> NoReturn:
    runtime.send({"code": _read_code(options["code"], options["file"])})
    while True:
        try:
            result = _receive(runtime)
            for stream, text in ((sys.stdout, result["output"]), (sys.stderr, result["notices"])):
                stream.buffer.write(text.encode(errors="backslashreplace"))
                stream.flush()
            if result["status"] != "input":
                os._exit(0 if result["status"] == "ok" else 1)
            line = _as_text(sys.stdin.readline()) if sys.stdin else ""
            runtime.send({"stdin": line} if line else {"interrupt": True})
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            runtime.send({"interrupt": True})
        except BrokenPipeError:
            os._exit(1)


def _read_code(code: str | None, file: str | None) -> str:
    """The code from `-c`, a file or stdin.

    It is empty if stdin is a terminal, which means to wait for the running cell.
    """
    if code is not None or (file is None and os.isatty(0)):
        return _as_text(code or "")
    from importlib.util import decode_source

    try:
        if file is None or file == "-":
            return decode_source(sys.stdin.buffer.read())
        with open(file, "rb") as source:
            return decode_source(source.read())
    except (OSError, SyntaxError, ValueError) as error:
        sys.exit(f"Error: Cannot read {file or 'stdin'}: {error}. Give Python source in UTF-8.")


def _as_text(given: str) -> str:
    """Read as UTF-8 the bytes that the locale's encoding, such as ASCII, could not decode."""
    return given.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _receive(runtime: Link) -> Message:
    return runtime.receive() or sys.exit(
        "Error: The runtime ended unexpectedly, with its sessions. Start again for a new one."
    )
