"""Notices that come up outside any call, and wait for an agent's next reply."""

from collections import Counter
from collections.abc import Collection
from typing import Protocol

from recoil.masking import Masker
from recoil.model.notices import Notice
from recoil.model.notices import sessions as session_notices
from recoil.output.transcript import masked_notice

# For each session. Past this, the user's further actions are only counted.
MAX_WAITING = 50
_ROUTINE = (session_notices.user_ran, session_notices.user_acted, session_notices.user_reverted)


class Announce(Protocol):
    """Puts a notice in the next reply about `session`, or without one in the next reply of all."""

    def __call__(self, notice: Notice, session: str | None = None) -> None: ...


class Announcements:
    """One runtime's waiting notices. Agents that share the runtime each get their own session's."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._waiting: list[tuple[str | None, Notice]] = []
        self._left_out: Counter[str | None] = Counter()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, notice: Notice, session: str | None = None) -> None:
        entry = session, masked_notice(notice, self._masker)
        if sum(name == session for name, _ in self._waiting) < MAX_WAITING:
            self._waiting.append(entry)
        elif notice.is_a(*_ROUTINE):
            self._left_out[session] += 1
        elif entry not in self._waiting:
            self._waiting.append(entry)

    def peek(self) -> list[Notice]:
        return [notice for _, notice in self._waiting]

    def of_users_actions(self) -> list[Notice]:
        return [notice for notice in self.peek() if notice.is_a(*_ROUTINE)]

    def withdraw(self, notice: Notice) -> None:
        self._waiting = [entry for entry in self._waiting if entry[1] != notice]

    def take(self, session: str | None, live: Collection[str]) -> list[Notice]:
        """Remove and return the notices for a reply about `session`.

        `live` names the open sessions. A notice is held back only for another of those, and only
        if there are several, which may belong to different agents.
        """
        held = {*live} - {session} if len(live) > 1 else set()
        taken = [notice for name, notice in self._waiting if name not in held]
        self._waiting = [entry for entry in self._waiting if entry[0] in held]
        if count := sum(self._left_out.pop(name) for name in self._left_out.keys() - held):
            taken.append(session_notices.user_did_more(count=count))
        return taken
