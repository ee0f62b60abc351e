"""The library for programs with no event loop: the same objects, run in a thread's loop."""

import inspect
import os
import weakref
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack
from functools import wraps
from typing import Any, Self

from anyio.from_thread import BlockingPortal, start_blocking_portal

from recoil.errors import ErrorCode, RecoilError
from recoil.placement import open_runtime
from recoil.sessions.interface import Pollable

# A signal does not always end a wait on a lock, and on Windows it never does.
_WAKE_SECONDS = 0.2


class Blocking:
    """A runtime, a session or a job whose methods return their results, not coroutines."""

    def __init__(self, target: object, portal: BlockingPortal, **own: object) -> None:
        vars(self).update(own, _target=target, _portal=portal)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        if not inspect.ismethod(found):
            return found
        return wraps(found)(lambda *given, **named: self._call(lambda: found(*given, **named)))

    def __setattr__(self, name: str, value: object) -> None:
        self._call(lambda: setattr(self._target, name, value))

    def __dir__(self) -> list[str]:
        return dir(self._target)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        return Blocking(result, self._portal) if isinstance(result, Pollable) else result


def connect(
    project: str | os.PathLike[str] | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    **settings: object,
) -> Blocking:
    """The blocking form of `open_runtime`. Use it in a `with` block, or call its `close`."""
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        opened = portal.wrap_async_context_manager(open_runtime(project, home=home, **settings))
        runtime = stack.enter_context(opened)
        # A finalizer runs once, and at the program's exit if nothing has called it by then.
        return Blocking(runtime, portal, close=weakref.finalize(portal, stack.pop_all().close))
