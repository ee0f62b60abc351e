"""Keeping a reply under 1 MB, past which Claude Desktop and the SDK's streams drop it whole."""

import base64
import secrets

from recoil.core import RuntimeCore
from recoil.errors import RecoilError
from recoil.model.notices import output as output_notices
from recoil.model.results import NOTICE_PREFIX
from recoil.render.notices import word
from recoil.server.protocol import Message, encode

# The rest of a million is for the envelope.
MAX_CONTENT_BYTES = 990_000
# JSON spends up to 6 bytes on a character, and a reply has a few blocks of text at most.
_KEPT_CHARS = 20_000
_FEW_CHARS = MAX_CONTENT_BYTES // 8


def fit(blocks: list[Message], runtime: RuntimeCore) -> None:
    """Cut or replace the largest of a result's `blocks`, with a notice, until all of them fit."""
    if sum(len(block.get("text") or block.get("data", "")) for block in blocks) < _FEW_CHARS:
        return
    sizes = {index: len(encode(block)) for index, block in enumerate(blocks)}
    for index in sorted(sizes, key=lambda index: (-sizes[index], -index)):
        if sum(sizes.values()) <= MAX_CONTENT_BYTES:
            return
        block = blocks[index]
        text = _set_aside(block, runtime) if "data" in block else _shortened(block["text"])
        blocks[index] = {"type": "text", "text": text}
        sizes[index] = len(encode(blocks[index]))


def _set_aside(image: Message, runtime: RuntimeCore) -> str:
    suffix = image["mimeType"].removeprefix("image/")
    path = runtime.access.temporary / f"image-{secrets.token_hex(4)}.{suffix}"
    try:
        runtime.workspace.files.write_bytes(path, base64.b64decode(image["data"]))
        notice = output_notices.image_set_aside(path=str(path))
    except RecoilError as error:
        notice = output_notices.image_left_out(cause=str(error))
    return NOTICE_PREFIX + word(notice)


def _shortened(text: str) -> str:
    if len(text) <= _KEPT_CHARS:
        return text
    notice = NOTICE_PREFIX + word(output_notices.reply_cut(count=len(text) - _KEPT_CHARS))
    return f"{text[: _KEPT_CHARS // 2]}\n{notice}\n{text[-_KEPT_CHARS // 2 :]}"
