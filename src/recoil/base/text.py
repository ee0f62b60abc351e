"""Small helpers for the text of replies and errors."""

from collections.abc import Iterable


def shorten_list(items: Iterable[object], limit: int = 40) -> str:
    """The first `limit` items, separated by commas, and then "and N more" if there are others."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def counted(number: int, noun: str) -> str:
    """A number with its noun, such as "1 file" or "2,000 files"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
