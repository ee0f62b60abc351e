"""The server's side of the mount helper, whose program is `mount_exec.py`."""

import errno
import marshal
import os
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recoil.sandbox.system import base_interpreter

# Read now, so that editing Recoil's files cannot change what a running server starts.
_PROGRAM = Path(__file__).with_name("mount_exec.py").read_text()
_MAX_DESCRIPTORS = 250
# A request takes a millisecond or two. This is for a network disk that hangs.
_ANSWER_SECONDS = 20


class _MountHelper:
    """One helper for the whole process. It starts on first use, and ends when the server does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._channel: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def request(self, name: str, descriptors: Sequence[int], *arguments: Any) -> list[int]:
        """Call a function of `mount_exec.py` and wait for its descriptors, or its OSError."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs, self._lock:
                message = marshal.dumps((name, arguments))
                socket.send_fds(self._connect(), [message], [*descriptors, theirs.fileno()])
            ours.settimeout(_ANSWER_SECONDS)
            data, received, _, _ = socket.recv_fds(ours, 1 << 16, _MAX_DESCRIPTORS)
        for descriptor in received:
            os.set_inheritable(descriptor, False)
        if not data:
            raise OSError(errno.EIO, "The mount helper ended without an answer")
        if failure := marshal.loads(data):
            raise OSError(*failure)
        return received

    def _connect(self) -> socket.socket:
        if self._channel and self._process and self._process.poll() is None:
            return self._channel
        if self._channel:
            self._channel.close()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [base_interpreter(), "-I", "-S", "-c", _PROGRAM, str(theirs.fileno())],
                # Some interpreters cannot find their own library without this.
                env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return self._channel


request = _MountHelper().request
