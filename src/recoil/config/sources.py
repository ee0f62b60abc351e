"""The settings in force, kept up to date with the files that they come from."""

import copy
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from recoil.config import layers, location
from recoil.config.files import FILE_NAME, stamp
from recoil.config.layers import PATH_LISTS, Layer
from recoil.config.links import resolve_safely
from recoil.config.merging import merge
from recoil.config.project_file import ProjectFile, tightening
from recoil.config.settings import Settings
from recoil.config.trust import TrustStore
from recoil.config.user_file import UserFile
from recoil.errors import RecoilError
from recoil.paths import Paths

Defaults = Mapping[str, object] | Callable[[tuple[str, ...]], Mapping[str, object]]

# What a server is built from when it starts.
_NEED_RESTART = (
    "project",
    "toolset",
    "sandbox",
    "http",
    "ray",
    "max_concurrent_cells",
    "max_queued_cells",
    "queue_timeout_seconds",
    "max_concurrent_tool_calls",
    "max_queued_tool_calls",
    "tool_queue_timeout_seconds",
    "audit_retention_days",
)


class _ProjectSource(NamedTuple):
    file: ProjectFile
    layer: Layer
    trusted: bool


class Configuration:
    """`settings`, the `origins` of their values, and `notices` for the user.

    `given` holds flags or library arguments. `defaults` lets toolsets replace built-in defaults,
    and may be a function of their names; the paths that it allows add to the user's.
    """

    settings: Settings
    origins: dict[str, str]
    notices: list[str]
    _taken: list[str]
    _watched: list[str]
    _stamps: list[tuple[int, ...] | None]

    def __init__(
        self, paths: Paths, given: Mapping[str, object], defaults: Defaults | None = None
    ) -> None:
        self.paths = paths
        self.user_file = paths.config / FILE_NAME
        self.trust = TrustStore(paths)
        self._defaults = defaults or {}
        self._default_layer: Layer | None = None
        # Resolved once, so that a symlink made later cannot move what they allow.
        self._overrides = [layers.from_variables().resolved(), layers.from_given(given).resolved()]
        self._start(location.locate_project(paths, given), outer=[])

    def for_owner(self, owner: str) -> Self:
        """These settings with the owner's own folders, and the owner's workspace as the project."""
        other = copy.copy(self)
        other.paths = self.paths.for_owner(owner)
        place = Layer(lambda _: "the owner's workspace", location.workspace(other.paths).values)
        other._overrides = [*self._overrides, place]
        other._start(place, outer=self._folders)
        return other

    def refresh(self) -> bool:
        """Take up edits to the settings files and the trust store. True if `settings` changed."""
        stamps = [stamp(path) for path in self._watched]
        if stamps == self._stamps:
            return False
        self._stamps = stamps
        before, origins = self.settings, self.origins
        self._load()
        kept = {key: getattr(before, key) for key in _NEED_RESTART}
        if late := [key for key in kept if getattr(self.settings, key) != kept[key]]:
            self.notices.append(f"The change to {', '.join(late)} takes effect after a restart.")
        self.origins.update({key: origins[key] for key in kept})
        after = self.settings.model_copy(update=kept)
        self.settings = before if vars(after) == vars(before) else after
        return self.settings is not before

    def take_notices(self) -> list[str]:
        """The notices that have appeared since this was last called."""
        if self._taken is self.notices:
            return []
        new = [notice for notice in self.notices if notice not in self._taken]
        self._taken = self.notices
        return new

    def _start(self, place: Layer, outer: list[Path]) -> None:
        self._place = place
        self._project: Path | None = None
        self._folders = [*outer, place.values["project"]]
        self._last_project_files: dict[Path, ProjectFile] = {}
        self._taken = []
        files = [self.user_file, self.trust.file, *(folder / FILE_NAME for folder in self._folders)]
        self._watched = [str(file) for file in files]
        # Taken before reading, so that an edit in between is seen by the next refresh.
        self._stamps = [stamp(path) for path in self._watched]
        self._load()
        self._project = self.settings.project
        location.check_project(self._project, self.origins["project"])

    def _load(self) -> None:
        self.notices = []
        sources = [self._read_project_file(folder) for folder in self._folders]
        above = [*(source.layer for source in sources if source.trusted), *self._overrides]
        project = self._project or merge([self._place, *above])[0].project
        general, section, grants = self._read_user_file(project)
        below = [general, self._place, section]
        defaults = self._defaults_for(merge([*below, *above])[0].toolset)
        added = [defaults.only(PATH_LISTS), grants]
        written = merge([*below, *above], added)[0].allow_write
        writable = (project, *(Path(os.path.realpath(path)) for path in written))

        stack = [defaults.without(PATH_LISTS), *(self._real(layer, writable) for layer in below)]
        overridden = {key for layer in self._overrides for key in layer.values}
        for file, layer, trusted in sources:
            if not trusted:
                layer = tightening(layer, merge(stack)[0])
                self.notices += file.distrust_notices({*layer.values, *overridden})
            stack.append(self._real(layer, writable))
        added = [self._real(layer, writable) for layer in added]
        self.settings, self.origins = merge([*stack, *self._overrides], added)
        if self.origins["project"] == location.WORKSPACE_ORIGIN:
            self.notices.append(
                f"Recoil was started in / or the home folder, so the project is its workspace, "
                f"{project}. To work elsewhere, start it with --project DIR."
            )

    def _read_project_file(self, folder: Path) -> _ProjectSource:
        try:
            file = ProjectFile.read(folder)
            trusted = bool(file.table) and self.trust.is_trusted(file.path, file.content)
            layer = file.layer(trusted=trusted)
            self._last_project_files[folder] = file
        except RecoilError as error:
            self._survive(error)
            # Like any other edit, a broken one withdraws the trust.
            file = self._last_project_files[folder]
            layer, trusted = file.layer(trusted=False), False
        return _ProjectSource(file, layer, trusted)

    def _read_user_file(self, project: Path) -> tuple[Layer, Layer, Layer]:
        try:
            file = UserFile.read(self.user_file)
            self._user_layers = (file.general(), *file.section(project))
        except RecoilError as error:
            self._survive(error)
        return self._user_layers

    def _survive(self, error: RecoilError) -> None:
        """A broken file stops a server from starting, but not one that is running."""
        if self._project is None:
            raise error
        self.notices.append(f"{error} Until then, the last good version of the file applies.")

    def _defaults_for(self, toolsets: tuple[str, ...]) -> Layer:
        """Worked out once: the toolsets change only at a restart."""
        if self._default_layer is None:
            values = self._defaults(toolsets) if callable(self._defaults) else self._defaults
            layer = layers.checked(values, lambda _: "the toolset's default")
            self._default_layer = layer.resolved()
        return self._default_layer

    def _real(self, layer: Layer, writable: tuple[Path, ...]) -> Layer:
        layer, notices = resolve_safely(layer, writable)
        self.notices += notices
        return layer
