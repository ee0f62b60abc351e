"""Source that runs in the user's interpreter: standard library only, Python 3.9 and newer."""

from functools import cache
from pathlib import Path


@cache
def source_of(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
