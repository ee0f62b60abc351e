"""The values that go into the launcher and come out of it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from recoil.sandbox.policy import Policy
from recoil.sandbox.running import RunningSandbox


class ForkRoot(Protocol):
    """The root folder below which a fork's processes find its own files."""

    async def open(self, sandbox: RunningSandbox) -> int:
        """A new descriptor of the root, for a process of `sandbox`. May raise RecoilError."""

    def refresh(self) -> None:
        """Catch up with what other programs have done to the real files. Call it before a step."""

    def retain(self) -> None:
        """Keep the root mounted until `release`, for a checkpoint that may outlast its fork."""

    def release(self) -> None: ...


@dataclass(frozen=True)
class InterpreterSpec:
    """How to start an interpreter. Equal launches may share a template."""

    python: Path
    cwd: Path
    variables: tuple[tuple[str, str], ...]
    policy: Policy
    # Project folders that sessions import from, beside the working folder.
    import_paths: tuple[Path, ...] = ()
    # Changes when the environment's packages do, so that no template outlives an install.
    stamp: Hashable = None
    # The standard library alone, for an interpreter that only starts commands.
    bare: bool = False

    def with_variables(self, variables: Mapping[str, str]) -> Self:
        if not variables:
            return self
        return replace(self, variables=tuple({**dict(self.variables), **variables}.items()))


@dataclass(frozen=True)
class Completed:
    """How a command ended. A negative `exit_code` is a signal."""

    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False


class RecordedImport(NamedTuple):
    """An import that a test run made, as `kernel.testing.warm_imports` records it."""

    module: str
    variables: tuple[tuple[str, str | None], ...]
    rewritten: tuple[str, ...]


# What a template imports: statements, or what a test run recorded.
Imports = tuple[str, ...] | tuple[RecordedImport, ...]


@dataclass(frozen=True)
class Script:
    """A Python program: the file at `path`, else `module`."""

    path: Path | None = None
    module: str | None = None
    args: tuple[str, ...] = ()
    # `sys.argv[0]`, if it is not `path`.
    called: str | None = None
    # Its own modules are in the working folder, not beside it.
    in_working_folder: bool = False
    # Its text, whose leading imports may come from a template.
    source: str = ""
    # A test run finds libraries unadapted, and may have its `imports` from a template.
    tests: bool = False
    imports: tuple[RecordedImport, ...] = ()
    # Reading its stdin asks the server.
    prompts: bool = False
