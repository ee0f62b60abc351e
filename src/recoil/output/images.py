"""Images in replies."""

import base64

from recoil.kernel.protocol.limits import MAX_IMAGE_BYTES
from recoil.model.results import Image

_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}


def decode_image(encoded: str) -> Image | None:
    """None unless it is a PNG or JPEG within the size limit: a bad one fails a model's request."""
    data = base64.b64decode(encoded)
    for signature, mime in _SIGNATURES.items():
        if data.startswith(signature) and len(data) <= MAX_IMAGE_BYTES:
            return Image(data, mime)
    return None
