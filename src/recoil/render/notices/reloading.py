"""The words for modules and packages that changed after they were imported."""

from collections.abc import Sequence

from recoil.base.text import shorten_list
from recoil.model.notices import reloading as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording

_LIMITS_SHOWN = 12
_RESTART = call_text("session", action="restart")
_RELOAD = call_text("session", action="reload")


def _package_changed(name: str, loaded: str, now: str | None) -> str:
    change = f"is now {now}" if now else "was uninstalled"
    return (
        f"{name} {change}, but this session has {loaded} loaded. "
        f"Call {_RESTART} to take up the change."
    )


def _reloaded(modules: Sequence[str], recomputed: Sequence[str], limits: Sequence[str]) -> str:
    parts = [f"Reloaded {shorten_list(modules)}."] if modules else []
    if recomputed:
        parts.append(f"Set anew: {shorten_list(recomputed)}.")
    if limits:
        shown = limits[:_LIMITS_SHOWN]
        more = f"; and {len(limits) - len(shown)} more" if len(limits) > len(shown) else ""
        parts.append(
            f"Not updated: {'; '.join(shown)}{more}. For the result of a fresh process, "
            f"call {_RESTART} with the cells to run again in `replay`."
        )
    return " ".join(parts) or "No loaded module has been edited."


WORDING: Wording = {
    kinds.package_changed: _package_changed,
    kinds.stale_modules: lambda modules: (
        f"Edited since it was imported: {shorten_list(modules)}. "
        f"The session still has the old code; {_RELOAD} updates it."
    ),
    kinds.reloaded: _reloaded,
    kinds.reload_failed: "Nothing was reloaded, because of {error}.",
}
