"""The keys of code-executor-mcp's settings, with their defaults and ranges."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

SHORTEST_TIMEOUT_MS = 1000

_Timeout = Annotated[int, Field(ge=SHORTEST_TIMEOUT_MS, le=600_000)]
_Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


class _Section(BaseModel):
    """A section of the settings. Unknown keys are ignored: the TypeScript half shares the files."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)


class RateLimit(_Section):
    """How many calls are allowed in a window of time."""

    enabled: bool = False
    window_ms: int = Field(default=60_000, ge=1)
    max_requests: int = Field(default=30, ge=1)


class Security(_Section):
    """The `security` section: limits on time, size and access."""

    default_timeout_ms: _Timeout = 30_000
    max_timeout_ms: _Timeout = 300_000
    max_code_size: int = Field(default=100_000, ge=1, le=1_000_000)
    allow_read: tuple[_Text, ...] = ()
    allow_write: tuple[_Text, ...] | bool = False
    allow_network: tuple[_Text, ...] | bool = False
    allowed_tools: tuple[_Text, ...] = ()
    enable_audit_log: bool = True
    audit_log_path: _Text | None = None
    rate_limit: RateLimit = Field(default_factory=RateLimit)


class Python(_Section):
    """The `executors.python` section."""

    python_path: _Text | None = None


class Executors(_Section):
    """The `executors` section."""

    python: Python = Field(default_factory=Python)


class ExecutorSettings(_Section):
    """All the settings that Recoil reads."""

    mcp_config_path: _Text | None = None
    security: Security = Field(default_factory=Security)
    executors: Executors = Field(default_factory=Executors)
