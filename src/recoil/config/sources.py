"""Merging settings from their sources."""

from collections.abc import Mapping
from pathlib import Path

from recoil.config.settings import Settings
from recoil.paths import Paths


class Configuration:
    """The settings in force.

    `given` holds flags or library arguments. `defaults` lets a toolset replace built-in defaults.
    """

    def __init__(
        self, paths: Paths, given: Mapping[str, object], defaults: Mapping[str, object] = {}
    ) -> None:
        self.paths = paths
        self.notices: list[str] = []
        values = {"project": Path.cwd(), **defaults, **given}
        values["project"] = Path(str(values["project"])).resolve()
        self.settings = Settings.model_validate(values)

    def refresh(self) -> bool:
        """Take up edits to the user's settings. True if `settings` changed."""
        return False
