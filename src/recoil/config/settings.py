"""Every setting, with its default and its range."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    project: Path
    python: str | None = None
    toolset: tuple[str, ...] = ("recoil",)
    sandbox: Literal["auto", "bwrap", "landlock", "seatbelt", "off"] = "auto"
    network: str = "off"
    allow_read: tuple[Path, ...] = ()
    allow_write: tuple[Path, ...] = ()
    allow_socket: tuple[Path, ...] = ()
    pass_env: tuple[str, ...] = ()
    gpu: bool = False
    checkpoints: int = Field(8, ge=0, le=100)
    memory_mb: int | None = Field(None, ge=32)
    total_memory_mb: int | None = Field(None, ge=32)
    max_processes: int = Field(256, ge=1)
    max_sessions: int = Field(256, ge=1)
    idle_seconds: float | None = Field(None, gt=0)
    max_concurrent_cells: int = Field(100, ge=1)
    max_queued_cells: int = Field(200, ge=0)
    queue_timeout_seconds: float = Field(30, gt=0)
    max_output_chars: int = Field(10_000, ge=1_000, le=500_000)
    audit_retention_days: int = Field(30, ge=1, le=365)
    mcp_config: Path | None = None
    allow_tool: tuple[str, ...] = ()
    http: str | None = None
    ray: str | None = None
