"""The secrets in .env files that no session loaded: other projects', and other stages'."""

import io
import os
import re
from typing import BinaryIO

from dotenv.parser import parse_stream

from recoil.masking.masker import Masker

_NAME = re.compile(r"\.env(\.(?!example|sample|template|dist).+)?")
_MAX_BYTES = 1 << 20


def learn_from_dotenv(masker: Masker, path: str | os.PathLike[str], file: BinaryIO) -> None:
    """Does nothing for a file with another name."""
    if _NAME.fullmatch(os.path.basename(path)):
        file.seek(0)
        text = io.StringIO(file.read(_MAX_BYTES).decode("utf-8-sig", "replace"))
        masker.learn({b.key: b.value for b in parse_stream(text) if b.key and b.value})
