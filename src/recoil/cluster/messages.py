"""What a server and its actors say to each other. Both are trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from recoil.cluster.folders import SharedFolderCheck
from recoil.cluster.wire import NodeStream
from recoil.config import Configuration
from recoil.errors import RecoilError
from recoil.file_undo.steps import StepOwner
from recoil.masking import Masker
from recoil.model.commands import Command
from recoil.sessions.interface import SessionSpec
from recoil.upstream.source import McpConfigSnapshot


@dataclass(frozen=True)
class Setup:
    """What an actor needs to open its runtime."""

    node: str
    address: str
    configuration: Configuration
    pinned: McpConfigSnapshot | None
    sandbox: str
    variables: Mapping[str, str]
    proofs: list[SharedFolderCheck]


class AddSession(NamedTuple):
    """Asks a node to make a session."""

    spec: SessionSpec
    relays_stderr: bool


class AllowTools(NamedTuple):
    """Sets the rule for which upstream tools a session may call."""

    # Packed, so that a rule which the node cannot load refuses every call.
    rule: bytes | None


class Admit(NamedTuple):
    """Lets a request's cell start, or refuses it, once the server has decided on its slot."""

    request: int
    refusal: RecoilError | None


class Cancel(NamedTuple):
    """Cancels a request on the node."""

    request: int
    # If so, the request's cell goes on.
    requester_has_left: bool


NodeCommand = Command[Any] | AddSession | AllowTools | Admit | Cancel


class NodeRequest(NamedTuple):
    """One numbered command from the server, for one session."""

    number: int
    session: str
    # A packed `NodeCommand`. It may hold the host program's objects, which a node may not load.
    command: bytes
    wants_progress: bool
    # Its cell may not start until an `Admit` says so.
    awaits_slot: bool
    correlation_id: str | None


class NodeReply(NamedTuple):
    """The answer to a request, or its error."""

    request: int
    value: Any
    error: RecoilError | None


class Progressed(NamedTuple):
    """A progress notification for a request that is still open."""

    request: int
    seconds: float
    line: str


class Learned(NamedTuple):
    """New secrets to mask. Sent both ways, ahead of any message that may hold them."""

    secret_updates: list[tuple[str, str, bool]]


class Audited(NamedTuple):
    """An audit entry that the server is to write for the node."""

    event_type: str
    status: str
    details: Mapping[str, Any]


class Stderr(NamedTuple):
    """What a session wrote to stderr, for a caller that wants it separately."""

    session: str
    data: bytes


class SessionStatus(NamedTuple):
    """What the server must know of a session without asking. Sent when it changes."""

    session: str
    environment_prefix: Path | None
    # A cell goes on after the call that started it was answered.
    state: str
    # For the session's jobs and edits, which the server carries out itself.
    step_owner: StepOwner | None = None
    own_files: bool = False


SessionEvent = Stderr | SessionStatus
FromNode = NodeReply | Progressed | Learned | Audited | SessionEvent


class Secrets:
    """Keeps a masker in step with the one at the other end."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._told = 0

    def share(self, wire: NodeStream) -> None:
        if unsent := self._masker.secret_updates[self._told :]:
            self._told += len(unsent)
            wire.send(Learned(unsent))

    def learn(self, message: Learned) -> None:
        for name, value, withheld in message.secret_updates:
            self._masker.learn({name: value}, withheld=withheld)
