"""Tool calls over HTTP: counted, and not run twice because a connection broke."""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Progress, Result
from recoil.model.validation import MAX_NAME_CHARS
from recoil.server.dispatch import Dispatcher
from recoil.server.http.metrics import Metrics
from recoil.server.tool import Reply, Tool

# Clients and proxies that send a broken request again by themselves do so within seconds.
RESEND_SECONDS = 10


class _CutOff(NamedTuple):
    """A call whose connection closed before its reply, remembered so that a retry is noticed."""

    fingerprint: bytes
    forget_at: float


class HostedDispatcher(Dispatcher):
    """A dispatcher that also keeps metrics, and refuses an automatic retry of a broken call."""

    def __init__(self, runtime: RuntimeCore, owner: str, metrics: Metrics) -> None:
        super().__init__(runtime, owner)
        self._metrics = metrics
        # By session. A different call on that session shows that the client is not retrying.
        self._cut_off: dict[str, _CutOff] = {}
        if python := self.tools.get("python"):
            naming = (
                "Here there is no default session: create one with `session` and name it in each "
                f"call. It survives reconnects, and ends after {runtime.settings.idle_seconds:g} "
                "idle seconds."
            )
            self.tools["python"] = replace(python, description=f"{python.description} {naming}")
            self.instructions += f" {naming}"

    async def call(
        self, name: str, arguments: Mapping[str, Any], progress: Progress | None
    ) -> Reply:
        tool, status = name if name in self.tools else "unknown", "cancelled"
        try:
            with self._metrics.call_seconds.labels(tool).time():
                reply = await super().call(name, arguments, progress)
            status = reply.result.status.value
            return reply
        finally:
            self._metrics.calls.labels(tool, status).inc()

    def note_cut_off(self, name: str, arguments: Mapping[str, Any]) -> None:
        """Remember that this call's connection closed before its reply was sent."""
        if name == "script" or arguments.get("code"):
            self._cut_off[_session_of(arguments)] = _CutOff(
                _fingerprint(name, arguments), time.monotonic() + RESEND_SECONDS
            )

    async def _carry_out(
        self,
        name: str,
        tool: Tool[Any] | None,
        arguments: Mapping[str, Any],
        progress: Progress | None,
    ) -> Result | Reply:
        if self._cut_off:
            self._refuse_a_repeat(name, arguments)
        return await super()._carry_out(name, tool, arguments, progress)

    def _refuse_a_repeat(self, name: str, arguments: Mapping[str, Any]) -> None:
        now = time.monotonic()
        self._cut_off = {key: each for key, each in self._cut_off.items() if each.forget_at > now}
        last = self._cut_off.pop(_session_of(arguments), None)
        if last and last.fingerprint == _fingerprint(name, arguments):
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                "The same call lost its connection a moment ago, and its code may have run, "
                "wholly or in part. It was not run a second time.",
                "Check what it did; to run it anyway, send it again.",
            )


def _session_of(arguments: Mapping[str, Any]) -> str:
    return str(arguments.get("session") or arguments.get("name") or "")[:MAX_NAME_CHARS]


def _fingerprint(name: str, arguments: Mapping[str, Any]) -> bytes:
    return hashlib.sha256(json.dumps([name, arguments], sort_keys=True).encode()).digest()
