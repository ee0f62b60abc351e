"""Small helpers for the text of replies and errors."""

from collections.abc import Iterable


def shorten_list(items: Iterable[object], limit: int = 40) -> str:
    """The first `limit` items, separated by commas, and then "and N more" if there are others."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more
