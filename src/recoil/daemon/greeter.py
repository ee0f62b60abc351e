"""Answering the handshake and `tools/list` while the runtime loads.

Codex leaves out a server that takes over a second. The answers come from `listing.json`, which a
test holds equal to the real ones.
"""

import json
import os
import re
import select
import threading
from collections.abc import Sequence
from contextlib import suppress

from recoil.base.own_folders import own_folder
from recoil.daemon import link
from recoil.server import protocol

LISTING = os.path.join(os.path.dirname(__file__), "listing.json")
_READ_BYTES = 64 << 10
_SETTINGS_BYTES = 1 << 20
_OTHER_LISTING = ("toolset", "mcp_config", "http")


def has_usual_listing(arguments: Sequence[str]) -> bool:
    """Whether `listing.json` is sure to be right: nothing asks for other tools, or for HTTP."""
    flags = {word.partition("=")[0].removeprefix("--").replace("-", "_") for word in arguments}
    if "help" in flags or any(
        key in flags or os.environ.get(f"RECOIL_{key.upper()}") for key in _OTHER_LISTING
    ):
        return False
    folders = (
        own_folder("config"),
        link.named_folder(arguments, os.environ),
        os.path.join(own_folder("data"), "workspace"),
    )
    text = b"\n".join(_start_of(os.path.join(folder, "recoil.toml")) for folder in folders)
    return not re.search(rb"(toolset|mcp.config|http|project)['\"]?\s*=", text)


def _start_of(path: str) -> bytes:
    """Read the start of a settings file, without blocking on a pipe that code has put there.

    `safe_files` would do this, but is too slow to import.
    """
    if os.path.isfile(path):
        with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
            return file.read(_SETTINGS_BYTES) or b""
    return b""


class Greeter:
    """Serves stdin in a thread, up to the first request that needs the runtime."""

    def __init__(self) -> None:
        with open(LISTING, "rb") as file:
            self._conversation = protocol.Conversation(json.load(file))
        self._unread = b""
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def hand_over(self) -> protocol.Message:
        """Stop serving, and return the conversation's state and the unread input."""
        os.close(self._stop)
        self._thread.join()
        os.close(self._stopped)
        return {"state": self._conversation.state, "unread": self._unread.decode("latin-1")}

    def _serve(self) -> None:
        with suppress(OSError, protocol.ProtocolError):  # The runtime meets the same, and answers.
            while len(self._unread) < _READ_BYTES:
                if self._stopped in select.select([0, self._stopped], [], [])[0]:
                    return
                data = os.read(0, _READ_BYTES)
                self._unread += data
                if not data or not self._answer_lines():
                    return

    def _answer_lines(self) -> bool:
        while b"\n" in self._unread:
            line, _, rest = self._unread.partition(b"\n")
            message = protocol.decode(line)
            if "id" in message and message.get("method"):
                if (reply := self._conversation.answer(message)) is None:
                    return False
                unsent = protocol.encode(reply) + b"\n"
                while unsent:
                    select.select([], [1], [])
                    unsent = unsent[os.write(1, unsent) :]
            self._unread = rest
        return True
