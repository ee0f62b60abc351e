"""How the settings differ on a server that several owners use."""

import os
import tempfile
from pathlib import Path

from recoil.config.layers import Layer
from recoil.config.settings import Settings

# No client's exit ends a hosted session, so without this they would pile up.
DEFAULTS = Layer(lambda _: "the default over HTTP", {"idle_seconds": 3600.0})


def holds_temporary_folders(folder: Path) -> bool:
    """Whether code that may read `folder` would see the temporary files of every owner."""
    return Path(tempfile.gettempdir()).resolve().is_relative_to(folder)


def kept_apart(settings: Settings, foreign: Path | None) -> tuple[Settings, list[str]]:
    """Remove from an owner's settings whatever would reach other owners' files.

    Returns the settings, and a warning for each removal. `foreign` is the server's project, if
    another owner has it.
    """
    changed: dict[str, object] = {}
    notices = []
    for key in ("allow_read", "allow_write"):
        folders: tuple[Path, ...] = getattr(settings, key)
        too_wide = list(filter(holds_temporary_folders, folders))
        changed[key] = tuple(folder for folder in folders if folder not in too_wide)
        notices += [
            f"Recoil ignores {key} for {folder}, which holds every owner's temporary files. "
            "The user can allow a narrower folder."
            for folder in too_wide
        ]
    if foreign and settings.python and _leads_into(Path(settings.python), foreign):
        changed["python"] = None  # The project's owner could change what that interpreter runs.
    return settings.model_copy(update=changed), notices


def _leads_into(path: Path, folder: Path) -> bool:
    steps = (path, *path.parents) if path.is_absolute() else ()
    return any(Path(os.path.realpath(step)).is_relative_to(folder) for step in steps)
