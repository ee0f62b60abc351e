"""The messages between the server and a kernel. `docs/kernel-protocol.md` explains their order.

Each message also has "op", and "fds" if descriptors are attached. Only the server imports this
module at run time, since `typing` is slow to load; it checks what it reads against these types.
"""

from typing import Any, Optional, TypedDict, Union

# A variable's name and what it lost, or words for a loss that is no variable.
Loss = Union[list[str], str]


# Requests, each followed by its reply


class Started(TypedDict):
    """The first reply of a new kernel, or of a woken one that is now held."""

    pid: int
    version: str


class Arrive(TypedDict):
    """Let a held kernel reopen its files and run. A descriptor, if attached, is its new root."""

    timers: bool


class Arrived(TypedDict):
    lost: list[Loss]
    # The names of the threads and tasks that go on with the user's work.
    threads: list[str]
    has_writers: bool
    shares_memory: bool


class _RunOptions(TypedDict, total=False):
    plain: bool
    wants_value: bool
    functions: list[str]
    dotenv: dict[str, Optional[str]]


class Run(_RunOptions):
    """Run a cell and, with `checkpoint`, take a checkpoint after the reply."""

    cell: int
    code: str
    preamble: str
    checkpoint: bool


class _RanOptions(TypedDict, total=False):
    value: dict[str, Any]
    error: dict[str, Any]


class Ran(_RanOptions):
    ok: bool
    # The cell's final value or its traceback, after any `result` messages.
    text: str
    notices: list[dict[str, Any]]
    # The cell worked hard enough to have passed a limit.
    check_memory: bool
    has_writers: bool


class Freeze(TypedDict):
    """Take a checkpoint now. With `reuse`, take none if the newest is still of this moment."""

    reuse: bool


class Froze(TypedDict):
    obstacle: Optional[str]


class ReleaseFiles(TypedDict):
    """Close the handles that a revert of these files would spoil."""

    paths: list[str]
    replaced: list[str]


class Released(TypedDict):
    lost: list[Loss]


class Transferred(TypedDict, total=False):
    """The reply to `dump` or `load`: either `errno`, or the names and the losses."""

    errno: int
    names: list[str]
    lost: dict[str, str]
    variables: dict[str, Any]


class Followed(TypedDict):
    followed: bool


class ThreadNames(TypedDict):
    threads: list[str]


class Failure(TypedDict):
    """The reply to any request whose handler raised."""

    failure: str


# What a kernel sends of its own accord


class _FrozenOptions(TypedDict, total=False):
    why_not_traced: str
    needs_transplant: bool
    lost_threads: list[str]


class Frozen(_FrozenOptions):
    """A new checkpoint, with its socket attached. The options are those of a plain fork."""

    pid: int


class Skipped(TypedDict):
    obstacle: str


class Rewrote(TypedDict):
    bytes: int
    repeated: bool


class Result(TypedDict):
    text: str


class Display(TypedDict):
    bundle: dict[str, Any]


class Input(TypedDict):
    cell: int
    # True for `getpass`.
    secret: bool


class Exit(TypedDict):
    code: int


# The type of the reply to each request that has fields in its reply.
REPLIES: dict[str, type] = {
    "run": Ran,
    "freeze": Froze,
    "release_files": Released,
    "dump": Transferred,
    "load": Transferred,
    "follow_grants": Followed,
    "thread_names": ThreadNames,
}
# The type of each other message whose fields the server relies on.
EVENTS: dict[str, type] = {
    "frozen": Frozen,
    "skipped": Skipped,
    "rewrote": Rewrote,
    "result": Result,
    "display": Display,
    "input": Input,
    "exit": Exit,
}
