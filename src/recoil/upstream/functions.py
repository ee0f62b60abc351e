"""Calling the functions that a host program has given to a session."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import anyio.to_thread

from recoil.base.tool_calls import StopCell
from recoil.processes.channel import Message
from recoil.upstream.failures import CallError, Reason


async def call(functions: Mapping[str, Callable[..., Any]], request: Message) -> str | None:
    """The packed result, or None if the function wants the cell to end."""
    from recoil.kernel.protocol import values

    name = str(request.get("name"))[:200]
    if name not in functions:
        raise CallError(Reason.UNKNOWN, f"The host program has no function {name!r} here.", "")
    try:
        positional, named = await asyncio.to_thread(values.from_text, request["arguments"])
        # In a thread, so that a function which blocks holds up no other session.
        work = partial(functions[name], *positional, **named)
        result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
        result = await result if inspect.isawaitable(result) else result
    except StopCell:
        return None
    except (Exception, SystemExit) as error:
        raise CallError(Reason.TOOL, f"{name} raised {type(error).__name__}: {error}", "") from None
    try:
        return await asyncio.to_thread(values.to_text, result)
    except ValueError as error:
        cause = f"{name} ran, but its result cannot be sent: {error}."
        raise CallError(Reason.TOOL, cause, "") from None
