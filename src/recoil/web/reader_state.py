"""What the page remembers of its reader: how far each timeline was read, and the answers given."""

import json
from contextlib import suppress
from pathlib import Path

from recoil.base import atomic
from recoil.base.bounded import BoundedDict

_SESSIONS = 300
_ANSWERS = 1000


class ReaderState:
    """A browser's own storage would not do, since each `recoil ui` may get another port."""

    def __init__(self, file: Path) -> None:
        self._file = file
        # By session: the time of the latest entry that has been on the screen.
        self._seen = BoundedDict[str, float](_SESSIONS)
        # By a cell's key and the number of its prompt. Answers are never written to disk.
        self.answers = BoundedDict[tuple[str, int], str](_ANSWERS)
        with suppress(OSError, ValueError, TypeError, AttributeError):
            for session, time in json.loads(file.read_bytes()).items():
                self._seen[session] = float(time)

    def seen(self, session: str) -> float:
        return self._seen.get(session, 0)

    def note_seen(self, session: str, time: float) -> None:
        if time > self.seen(session):
            self._seen[session] = time
            with suppress(OSError), atomic.replacing(self._file, private=True) as file:
                file.write(json.dumps(self._seen).encode())
