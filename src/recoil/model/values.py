"""A session's values as the library gets them."""

import base64
import io
from dataclasses import dataclass
from typing import Any, ClassVar, Self


@dataclass(frozen=True)
class Opaque:
    """Stands for a value that cannot leave its session."""

    reason: str


@dataclass(frozen=True)
class PackedValue:
    """The bytes that a kernel made of a value or, if it could make none, the `reason`."""

    data: bytes = b""
    reason: str = ""

    __pydantic_config__: ClassVar = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}

    @classmethod
    def from_reply(cls, sent: Any) -> Self:
        from recoil.kernel.protocol import values

        try:
            if "plain" in sent:
                return cls(b"".join(values.dump(sent["plain"])))
            return cls(base64.b64decode(sent.get("packed", "")), str(sent.get("reason", ""))[:500])
        except (ValueError, TypeError, AttributeError):
            return cls()

    def unpack(self) -> Any:
        from recoil.kernel.protocol import values

        try:
            return Opaque(self.reason) if self.reason else values.load(io.BytesIO(self.data))
        except ValueError as error:
            return Opaque(str(error))
