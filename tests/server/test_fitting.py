import base64
import re
from pathlib import Path

from recoil.server.fitting import fit


async def test_pictures_that_do_not_fit_are_set_aside_in_files(runtime):
    pictures = [bytes([number]) * 300_000 for number in range(3)]
    blocks = [
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(data).decode()}
        for data in pictures
    ]
    fit(blocks, runtime._core)
    assert [block["type"] for block in blocks] == ["image", "image", "text"]
    assert Path(re.search(r'path="(.+?)"', blocks[2]["text"])[1]).read_bytes() == pictures[2]
