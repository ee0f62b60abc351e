"""What the hooks remember of a client's session from one event to the next."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recoil.base import atomic
from recoil.base.paths import private_folder
from recoil.file_undo.compare.listing import is_home_or_above
from recoil.hooks.events import DIALECTS, Event, Moment

_KEEP_SECONDS = 30 * 86_400


@dataclass
class Conversation:
    """One session of a client, in one project."""

    project: str
    # The latest prompt: its number from 1, its id, and its first line with secrets masked.
    prompt_number: int = 0
    prompt_id: str = ""
    prompt: str = ""
    # Whether the model has been told what is left out, and the user that recording has failed.
    has_named_left_out: bool = False
    has_reported_failure: bool = False


class Conversations:
    """The conversations, each in a file, so that they outlast the hook service."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def project_of(self, event: Event, variables: Mapping[str, str]) -> str | None:
        """The folder in which the client was started. None if nothing is to be recorded there.

        An event has only the shell's present folder, which follows every `cd`.
        """
        named = variables.get(DIALECTS[event.client].project_variable)
        named = named and os.path.realpath(named)
        folder = os.path.realpath(event.folder) if os.path.isabs(event.folder) else named
        known = earlier.project if (earlier := self._read(event)) else None
        if known and (known == named or event.moment is Moment.AFTER_CALL):
            return known
        if not folder:
            return None
        above = (each for each in (named, known) if each and Path(folder).is_relative_to(each))
        project = next(above, folder)
        return project if os.path.isdir(project) and not is_home_or_above(project) else None

    def load(self, event: Event, project: str) -> Conversation:
        earlier = self._read(event)
        return earlier if earlier and earlier.project == project else Conversation(project)

    def save(self, event: Event, conversation: Conversation) -> None:
        if conversation != self._read(event):
            path = private_folder(self._folder) / event.conversation
            atomic.write_text(path, json.dumps(vars(conversation)))

    def remove_old(self) -> None:
        for path in self._folder.glob("*"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    path.unlink()

    def _read(self, event: Event) -> Conversation | None:
        with suppress(OSError, ValueError, TypeError):
            return Conversation(**json.loads((self._folder / event.conversation).read_bytes()))
        return None
