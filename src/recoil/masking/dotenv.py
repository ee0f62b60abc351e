"""Teaches the masker the secrets in a `.env` file that is read, compared or left unloaded."""

import io
import os
import re
from typing import BinaryIO

from recoil.masking.masker import Masker

_NAME = re.compile(r"\.env([._-].+)?|.+\.env")
_EXAMPLE = re.compile(r"(^|[._-])(example|sample|template|tpl|dist|schema)", re.IGNORECASE)
_MAX_BYTES = 1 << 20


def is_dotenv(name: str) -> bool:
    """Whether a file's name is like `.env`, `.env.local` or `staging.env`, and no example's."""
    return bool(_NAME.fullmatch(name)) and not _EXAMPLE.search(name)


def learn_from_dotenv(masker: Masker, path: str | os.PathLike[str], file: BinaryIO) -> None:
    """Learn the secrets in `file`, if `path` has the name of a `.env` file."""
    if is_dotenv(os.path.basename(path)):
        from dotenv.parser import parse_stream

        file.seek(0)
        text = io.StringIO(file.read(_MAX_BYTES).decode("utf-8-sig", "replace"))
        masker.learn({b.key: b.value for b in parse_stream(text) if b.key and b.value})
