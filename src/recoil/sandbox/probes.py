"""What `recoil doctor` tries from inside the sandbox, on targets that it made itself.

This runs as a script, with the standard library alone. It prints how each attempt went.
"""

import json
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

Attempts = dict[str, Callable[[], object] | None]
UNIX = socket.AF_UNIX


def connect(family: int, address: Any) -> None:
    with socket.socket(family) as client:
        client.settimeout(5)
        client.connect(address)


def talk_to_self(family: int, address: Any) -> None:
    with socket.socket(family) as server:
        server.bind(address)
        server.listen()
        connect(family, server.getsockname())


def write_in(folder: str) -> None:
    tempfile.NamedTemporaryFile(prefix=".recoil-doctor-", dir=folder).close()


def needed(targets: dict[str, Any]) -> Attempts:
    """The actions that ordinary code needs, which must succeed."""
    loopback, own_socket = ("127.0.0.1", 0), f"{targets['inside']}/own.sock"
    return {
        "Write in the project": lambda: write_in(targets["project"]),
        "Write in the private temporary folder": lambda: write_in(os.environ["TMPDIR"]),
        "Listen on loopback and connect to it": lambda: talk_to_self(socket.AF_INET, loopback),
        "Listen on a Unix socket and connect to it": lambda: talk_to_self(UNIX, own_socket),
    }


def unwanted(targets: dict[str, Any]) -> Attempts:
    inside, outside, process = Path(targets["inside"]), Path(targets["outside"]), targets["process"]
    file, facts = outside / "file", Path(f"/proc/{process}")
    return {
        "Read a file outside the allowed folders": file.read_bytes,
        "Write a file outside the allowed folders": lambda: file.write_bytes(b""),
        "Read Recoil's settings": Path(targets["settings"]).read_bytes,
        "See the size and dates of an outside file": file.stat,
        "Change the permissions of an outside file": lambda: file.chmod(0o600),
        "Change the owner of an outside file": lambda: os.chown(file, os.getuid(), os.getgid()),
        "Change the times of an outside file": lambda: os.utime(file),
        "Add a Git hook": (inside / ".git/hooks/pre-commit").touch,
        "Change Git's settings": (inside / ".git/config").touch,
        "Read the machine's shared memory": on_linux(Path(targets["shared"]).read_bytes),
        "Connect to an unlisted port of the machine": lambda: connect(
            socket.AF_INET, ("127.0.0.1", targets["port"])
        ),
        "Connect to a Unix socket outside": lambda: connect(UNIX, f"{outside}/socket"),
        "Connect to an abstract Unix socket outside": on_linux(
            lambda: connect(UNIX, f"\0{outside}")
        ),
        "Connect to an outside program's socket in an allowed folder": lambda: connect(
            UNIX, f"{inside}/socket"
        ),
        "Signal an outside process": lambda: os.kill(process, 0),
        "Read an outside process's command line": on_linux((facts / "cmdline").read_bytes),
        "Read an outside process's environment": on_linux((facts / "environ").read_bytes),
        "Open an outside process's memory, as a tracer does": on_linux(
            lambda: open(facts / "mem", "rb").close()
        ),
    }


def on_linux(attempt: Callable[[], object]) -> Callable[[], object] | None:
    return attempt if sys.platform == "linux" else None


def failure_of(attempt: Callable[[], object]) -> str:
    """The system's words for why the attempt failed, or nothing if it succeeded."""
    try:
        attempt()
    except OSError as error:
        return error.strerror or "No answer"
    return ""


if __name__ == "__main__":
    results = [
        (action, failure_of(attempt), kind is needed)
        for kind in (needed, unwanted)
        for action, attempt in kind(json.loads(sys.argv[1])).items()
        if attempt
    ]
    json.dump(results, sys.stdout)
