"""A project's `recoil.toml`. Code can write it, so until it is trusted it can only tighten."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from recoil.config import layers, network
from recoil.config.files import FILE_NAME, parse_toml, read_file
from recoil.config.layers import Layer
from recoil.config.links import real_path
from recoil.config.settings import Settings, machine_memory_mb
from recoil.config.trust import trust_command
from recoil.errors import ErrorCode, RecoilError

# A setting that is named in none of these needs trust for any change, so a new one starts out safe.
_HARMLESS = ("checkpoints", "max_output_chars", "max_wait_seconds")
_LISTS = (*layers.PATH_LISTS, "pass_env", "allow_tool")
_CEILINGS = (
    "gpu",
    "max_processes",
    "max_sessions",
    "max_concurrent_cells",
    "max_queued_cells",
    "queue_timeout_seconds",
    "max_concurrent_tool_calls",
    "max_queued_tool_calls",
    "tool_queue_timeout_seconds",
    "tool_timeout_seconds",
)
_SHARES_OF_MEMORY = {"memory_mb": 1 / 2, "total_memory_mb": 3 / 4}


@dataclass(frozen=True)
class ProjectFile:
    """The bytes of a project's `recoil.toml`, and its parsed table."""

    path: Path
    content: bytes = b""
    table: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / FILE_NAME
        content = read_file(path, inside=folder) or b""
        table = layers.with_setting_names(parse_toml(path, content), lambda _: str(path))
        return cls(path, content, table)

    def layer(self, *, trusted: bool) -> Layer:
        """The file's settings.

        Without trust, keys that refer to the server's variables are left out.
        """
        table = {
            key: value
            for key, value in self.table.items()
            if trusted or not layers.has_reference(value)
        }
        layer = layers.checked(table, lambda _: str(self.path), self.path.parent)
        if not trusted or "project" not in layer.values:
            return layer
        if project := real_path(layer.values["project"], writable=[self.path.parent]):
            return replace(layer, values={**layer.values, "project": project})
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"{self.path}: project leads through a symlink that code can change.",
            "Write the real path instead.",
        )

    def distrust_notices(self, used: Collection[str]) -> list[str]:
        """What to tell the user if the file has keys other than those `used`."""
        if not (ignored := [key for key in self.table if key not in used]):
            return []
        return [
            f"{self.path} is not trusted as it now reads, so Recoil ignores its "
            f"{', '.join(ignored)}. To accept it, the user runs: {trust_command(self.path.parent)}"
        ]


def tightening(layer: Layer, allowed: Settings) -> Layer:
    """The part of `layer` that gives code nothing beyond what is `allowed` without it."""
    return layer.only(
        key for key, value in layer.values.items() if not _widens(key, value, getattr(allowed, key))
    )


def _widens(key: str, value: Any, allowed: Any) -> bool:
    if value == allowed or key in _HARMLESS:
        return False
    if key == "network":
        return not network.is_within(value, allowed)
    if key in _LISTS:
        return not set(value) <= set(allowed)
    if key in _SHARES_OF_MEMORY:
        return bool(value > (allowed or machine_memory_mb() * _SHARES_OF_MEMORY[key]))
    return key not in _CEILINGS or bool(value > allowed)
