"""What a call must pass before its code runs, and which upstream tools it may then use."""

import time
from collections import deque
from collections.abc import Callable, Sequence

from pydantic import Field

from recoil.base.tool_calls import LONG_NAME_PREFIX
from recoil.compat.code_executor_mcp.settings import SHORTEST_TIMEOUT_MS, RateLimit, Security
from recoil.config.network import parse_host
from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.network.hosts import HostList
from recoil.server.tool import Arguments
from recoil.upstream.names import allows


class Permissions(Arguments):
    read: list[str] = Field(default_factory=list, max_length=1000)
    write: list[str] = Field(default_factory=list, max_length=1000)
    net: list[str] = Field(default_factory=list, max_length=1000)


class RateLimiter:
    """A sliding-window limit on the number of calls."""

    def __init__(self, limit: RateLimit) -> None:
        self._limit = limit
        self._moments: deque[float] = deque()

    def count_call(self) -> None:
        limit, now = self._limit, time.monotonic()
        if not limit.enabled:
            return
        window = limit.window_ms / 1000
        while self._moments and self._moments[0] <= now - window:
            self._moments.popleft()
        if len(self._moments) >= limit.max_requests:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR,
                f"Rate limit exceeded: {limit.max_requests} calls in {limit.window_ms} ms.",
                f"Try again in {self._moments[0] + window - now:.1f} s.",
            )
        self._moments.append(now)


def check_size(code: str, security: Security) -> None:
    if (size := len(code.encode(errors="replace"))) > security.max_code_size:
        raise RecoilError(
            ErrorCode.LIMIT_ERROR,
            f"The code has {size} bytes, and maxCodeSize is {security.max_code_size}.",
            "Send it in parts: variables and functions last between calls.",
        )


def timeout_ms(asked: float | None, security: Security) -> float:
    if asked is None:
        return min(security.default_timeout_ms, security.max_timeout_ms)
    if not SHORTEST_TIMEOUT_MS <= asked <= security.max_timeout_ms:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"timeoutMs cannot be {asked:.0f}.",
            f"Give {SHORTEST_TIMEOUT_MS} to {security.max_timeout_ms}.",
        )
    return asked


def check_permissions(permissions: Permissions, runtime: RuntimeCore) -> None:
    """Refuse a call that asks for more than the sandbox allows."""
    for path in permissions.read:
        runtime.access.resolve(path)
    for path in permissions.write:
        runtime.access.resolve(path, write=True)
    network = runtime.settings.network
    for text in permissions.net:
        try:
            host = parse_host(text)
        except ValueError:
            cause = f"permissions.net has {text[:80]!r}, which is not a host."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Write HOST[:PORT].") from None
        if network != "on" and not HostList.parse(network).allows(host):
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"permissions.net has {host}, which the server's network policy does not allow.",
                f"Leave it out, or ask the user to run: recoil allow net {host}",
            )


def permitting(
    asked: Sequence[str], ceilings: Sequence[Sequence[str]]
) -> Callable[[str, str], bool]:
    """A test of whether a tool is among those `asked` for, and matches every list in `ceilings`."""
    for pattern in asked:
        is_long = pattern.startswith(LONG_NAME_PREFIX) and pattern.count("__") > 1
        if not (is_long or "." in pattern or pattern.endswith("*")):
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"allowedTools has {pattern[:80]!r}, which is not the name of a tool.",
                "Write mcp__<server>__<tool>, in which * stands for any text.",
            )
    return lambda server, tool: all(allows(each, server, tool) for each in (asked, *ceilings))
