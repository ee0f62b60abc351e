"""The parts of a runtime that a session or a job uses."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from recoil.audit import AuditLog
from recoil.base.admission import Admission
from recoil.base.tool_calls import Caller
from recoil.config import Configuration, Settings
from recoil.environments.resolver import EnvironmentResolver
from recoil.event_log.store import RuntimeHistory
from recoil.masking import Masker
from recoil.output.transcript import Transcript
from recoil.processes.launcher import Launcher
from recoil.processes.monitor import Monitor
from recoil.sandbox.access import Access
from recoil.sessions.announcements import Announce
from recoil.sessions.variables.saves import Saves
from recoil.workspace.workspace import Workspace

if TYPE_CHECKING:
    from recoil.file_undo.steps import Position
    from recoil.forks.live import LiveFork
    from recoil.sandbox.running import RunningSandbox


class ForkFiles(Protocol):
    """What sessions need of a fork's own files. `forks/own_files.py` has the implementation."""

    live: "LiveFork"
    inherited_until: "Position | None"

    @staticmethod
    def expect_another(services: "Services", sandbox: "RunningSandbox") -> None: ...

    def join(self) -> None: ...

    async def leave(self) -> None: ...


@dataclass(frozen=True)
class Services:
    """All but `workspace` are the same for every session of one runtime."""

    configuration: Configuration
    workspace: Workspace
    launcher: Launcher
    resolver: EnvironmentResolver
    masker: Masker
    admission: Admission
    monitor: Monitor
    # For files that the user's code must not reach.
    spill_folder: Path
    history: RuntimeHistory
    audit: AuditLog
    announce: Announce
    # Takes ownership of the socket over which code makes one tool call.
    serve_tool_call: Callable[[int, Caller], None]

    # Set for a fork with its own files, and for the sessions that share them with it.
    fork_files: ForkFiles | None = None

    @property
    def settings(self) -> Settings:
        return self.configuration.settings

    @property
    def access(self) -> Access:
        return self.workspace.access

    @property
    def saves(self) -> Saves:
        return Saves(self.configuration.paths, self.settings.project)

    def new_transcript(self) -> Transcript:
        return Transcript(self.masker, self.spill_folder)
