"""The `health` tool."""

import json
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from recoil.base.admission import Admission
from recoil.compat.code_executor_mcp.sources import Sources
from recoil.runtime import Runtime
from recoil.server.tool import Arguments, Call, Reply, Tool

# Upstream servers start on first use, so `health` starts them to have something true to count.
_CONNECT_SECONDS = 10


def standing_notices(runtime: Runtime, sources: Sources) -> list[str]:
    """What of the settings and of the file of servers does not count, and why."""
    notices = filter(None, [*sources.notices, runtime.upstreams.problem])
    return [runtime.masker.mask(notice) for notice in notices]


@dataclass(frozen=True)
class Health:
    sources: Sources
    turns: Admission
    started: float = field(default_factory=time.monotonic)

    def tool(self) -> Tool[Arguments]:
        return Tool("health", "Show the state of the server.", Arguments, self._handle)

    async def _handle(self, call: Call, _: Arguments) -> Reply:
        runtime = call.runtime
        await runtime.upstreams.connect(_CONNECT_SECONDS)
        admission, upstreams = runtime.shared.admission, runtime.upstreams.health()
        state: dict[str, Any] = {
            "healthy": True,
            "auditLog": {"enabled": self.sources.settings.security.enable_audit_log},
            "mcpClients": {"connected": upstreams.connected, "configured": upstreams.configured},
            "connectionPool": {
                "active": admission.active,
                "waiting": admission.waiting + self.turns.waiting,
                "max": admission.max,
            },
            "uptime": round(time.monotonic() - self.started, 3),
            "timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z",
        }
        if notices := standing_notices(runtime, self.sources):
            state["notices"] = notices
        return Reply([json.dumps(state, indent=2, ensure_ascii=False)], structured=state)
