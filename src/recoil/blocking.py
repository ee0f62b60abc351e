"""The library for programs with no event loop: the same methods, run in a thread's loop."""

import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from contextlib import ExitStack
from functools import wraps
from importlib import import_module
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal

from recoil.errors import ErrorCode, RecoilError
from recoil.runtime import Runtime, open_runtime
from recoil.sessions.interface import Pollable, Session

# A signal does not always end a wait on a lock, and on Windows it never does.
_WAKE_SECONDS = 0.2

_Arguments = ParamSpec("_Arguments")
_Target = TypeVar("_Target")
_Value = TypeVar("_Value")


class _Blocking(Generic[_Target]):
    """An object of the async library, and the portal to the event loop that it lives in."""

    def __init__(self, target: _Target, portal: BlockingPortal) -> None:
        self._target = target
        self._portal = portal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        raise NotImplementedError

    def _call(self, function: Callable[[], Any]) -> Any:
        try:
            future = self._portal.start_task_soon(function)
        except RuntimeError as error:
            cause = f"The runtime is closed, or was called from its own event loop ({error})."
            raise RecoilError(ErrorCode.SESSION_ERROR, cause, "Connect again.") from None
        try:
            while not future.done():
                wait([future], _WAKE_SECONDS)
            result = future.result()
        finally:
            future.cancel()  # So Ctrl-C interrupts the cell.
        if isinstance(result, Session):
            return BlockingSession(result, self._portal)
        return BlockingPollable(result, self._portal) if isinstance(result, Pollable) else result


def _blocking(
    method: Callable[Concatenate[Any, _Arguments], Awaitable[_Value]],
) -> Callable[Concatenate[Any, _Arguments], _Value]:
    """Make the blocking form of an async method, with the same parameters and docstring."""
    return _in_loop(method)


def _giving_session(
    method: Callable[Concatenate[Any, _Arguments], Awaitable[Session] | Session],
) -> Callable[Concatenate[Any, _Arguments], "BlockingSession"]:
    """As `_blocking`, for a method whose result is a session."""
    return _in_loop(method)


def _in_loop(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: _Blocking[Any], /, *positional: Any, **named: Any) -> Any:
        return self._call(lambda: method(self._target, *positional, **named))

    return call


class BlockingPollable(_Blocking[Any]):
    """A session or a job whose methods return their results, not coroutines."""

    @property
    def name(self) -> str:
        return str(self._target.name)

    info = _blocking(Pollable.info)
    poll = _blocking(Pollable.poll)
    interrupt = _blocking(Pollable.interrupt)
    output = _blocking(Pollable.output)
    request = _blocking(Pollable.request)

    def close(self) -> None:
        """End all its processes."""
        self._call(self._target.close)


class BlockingSession(BlockingPollable):
    """A `Session` whose methods return their results, not coroutines."""

    _target: Session

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        """The functions of this program that cells can call by name."""
        return self._target.functions

    @property
    def allowed_tools(self) -> Callable[[str, str], bool] | None:
        """Decides which upstream tools later cells may call, in place of the settings."""
        return self._target.allowed_tools

    @allowed_tools.setter
    def allowed_tools(self, allowed: Callable[[str, str], bool] | None) -> None:
        self._call(lambda: setattr(self._target, "allowed_tools", allowed))

    start = _blocking(Session.start)
    run = _blocking(Session.run)
    set = _blocking(Session.set)
    get = _blocking(Session.get)
    news = _blocking(Session.news)
    history = _blocking(Session.history)
    variables = _blocking(Session.variables)
    set_env = _blocking(Session.set_env)
    restart = _blocking(Session.restart)
    reload = _blocking(Session.reload)
    undo = _blocking(Session.undo)
    redo = _blocking(Session.redo)
    checkpoint = _blocking(Session.checkpoint)
    restore = _blocking(Session.restore)
    changes = _blocking(Session.changes)
    revert = _blocking(Session.revert)
    adopt = _blocking(Session.adopt)
    fork = _giving_session(Session.fork)
    save = _blocking(Session.save)
    resume = _blocking(Session.resume)
    export = _blocking(Session.export)


class BlockingRuntime(_Blocking[Runtime]):
    """A `Runtime` whose methods return their results, not coroutines. Get one from `connect`."""

    def __init__(self, target: Runtime, portal: BlockingPortal, resources: ExitStack) -> None:
        super().__init__(target, portal)
        # A finalizer runs only once.
        self._finalize = weakref.finalize(portal, resources.close)
        # Closing needs worker threads, which Python refuses to start by the time of `atexit`.
        # These hooks run newest first, so this one precedes that of `concurrent.futures.thread`.
        import_module("concurrent.futures.thread")
        threading._register_atexit(self._finalize)  # type: ignore[attr-defined]

    create_session = _giving_session(Runtime.create_session)
    session = _giving_session(Runtime.session)
    list_sessions = _blocking(Runtime.list_sessions)
    run_script = _blocking(Runtime.run_script)
    changes = _blocking(Runtime.changes)
    revert = _blocking(Runtime.revert)

    def pollable(self, name: str) -> BlockingPollable:
        """The session or job called `name`, such as a script that has outlasted its `wait`."""
        found: BlockingPollable = self._call(lambda: self._target.pollable(name))
        return found

    def close(self) -> None:
        """End every session and job, and the thread of the event loop."""
        self._finalize()


def connect(
    project: str | os.PathLike[str] | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    **settings: object,
) -> BlockingRuntime:
    """The blocking form of `open_runtime`. Use it in a `with` block, or call its `close`."""
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        opened = portal.wrap_async_context_manager(open_runtime(project, home=home, **settings))
        runtime = stack.enter_context(opened)
        return BlockingRuntime(runtime, portal, stack.pop_all())
