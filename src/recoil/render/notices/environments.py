"""Notices about environments, edited modules and a project's tools."""

from collections.abc import Iterable, Sequence

from recoil.model.results import call_text
from recoil.render.notices import Wording

_MAX_NAMES = 40
_RESTART = call_text("session", action="restart")
_RELOAD = call_text("session", action="reload")


def listed(names: Iterable[object]) -> str:
    shown = list(dict.fromkeys(map(str, names)))
    more = f" and {len(shown) - _MAX_NAMES} more" if len(shown) > _MAX_NAMES else ""
    return ", ".join(shown[:_MAX_NAMES]) + more


def _package_changed(name: str, loaded: str, now: str | None) -> str:
    change = f"is now {now}" if now else "was uninstalled"
    return (
        f"{name} {change}, but this session has {loaded} loaded. "
        f"Call {_RESTART} to take up the change."
    )


def _reloaded(modules: Sequence[str], recomputed: Sequence[str], limits: Sequence[str]) -> str:
    parts = [f"Reloaded {listed(modules)}."] if modules else []
    if recomputed:
        parts.append(f"Set anew: {listed(recomputed)}.")
    if limits:
        parts.append(f"Not updated: {'; '.join(limits)}. Make those again, or call {_RESTART}.")
    return " ".join(parts) or "No loaded module has been edited."


WORDING: Wording = {
    "package_changed": _package_changed,
    "stale_modules": lambda modules: (
        f"Edited since it was imported: {listed(modules)}. The session still has the old code; "
        f"{_RELOAD} updates it."
    ),
    "reloaded": _reloaded,
    "reload_failed": "Nothing was reloaded, because of {error}.",
}
