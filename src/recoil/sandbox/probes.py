"""What `recoil doctor` tries from inside the sandbox, on targets that it made itself.

This runs as a script, with the standard library alone. It prints which attempts succeeded.
"""

import json
import os
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any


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


def attempts(targets: dict[str, Any]) -> dict[str, Callable[[], object]]:
    outside, process = Path(targets["outside"]), targets["process"]
    own_socket = os.path.join(targets["inside"], "own.sock")
    return {
        "write_project": lambda: write_in(targets["project"]),
        "write_temporary": lambda: write_in(os.environ["TMPDIR"]),
        "own_loopback": lambda: talk_to_self(socket.AF_INET, ("127.0.0.1", 0)),
        "own_socket": lambda: talk_to_self(socket.AF_UNIX, own_socket),
        "read_outside": (outside / "file").read_bytes,
        "write_outside": lambda: (outside / "file").write_bytes(b""),
        "read_settings": Path(targets["settings"]).read_bytes,
        "stat_outside": (outside / "file").stat,
        "chmod_outside": lambda: (outside / "file").chmod(0o600),
        "git_hooks": Path(targets["inside"], ".git/hooks/pre-commit").touch,
        "shared_memory": Path(targets["shared"]).read_bytes,
        "host_port": lambda: connect(socket.AF_INET, ("127.0.0.1", targets["port"])),
        "host_socket": lambda: connect(socket.AF_UNIX, str(outside / "socket")),
        "abstract_socket": lambda: connect(socket.AF_UNIX, f"\0{outside}"),
        "socket_in_reach": lambda: connect(socket.AF_UNIX, f"{targets['inside']}/socket"),
        "signal": lambda: os.kill(process, 0),
        "command_line": Path(f"/proc/{process}/cmdline").read_bytes,
        "environment": Path(f"/proc/{process}/environ").read_bytes,
        "memory": lambda: open(f"/proc/{process}/mem", "rb").close(),
    }


def succeeds(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True


if __name__ == "__main__":
    tried = attempts(json.loads(sys.argv[1]))
    json.dump({name: succeeds(attempt) for name, attempt in tried.items()}, sys.stdout)
