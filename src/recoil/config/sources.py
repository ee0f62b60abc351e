"""The settings in force, kept up to date with the files that they come from."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from recoil.base.paths import Paths
from recoil.config import hosting, layers, location
from recoil.config.files import FILE_NAME, stamp
from recoil.config.layers import PATH_LISTS, Layer
from recoil.config.links import resolve_safely
from recoil.config.merging import merge
from recoil.config.project_file import ProjectFile, tightening
from recoil.config.settings import Settings
from recoil.config.trust import TrustStore
from recoil.config.user_file import UserFile
from recoil.errors import RecoilError

# The settings that a server reads only at startup.
NEED_RESTART = (
    "keep_seconds",
    "history_days",
    "file_history_mb",
    "project",
    "toolset",
    "sandbox",
    "http",
    "allow_host",
    "allow_origin",
    "max_request_bytes",
    "max_requests_per_second",
    "ray",
    "session_cpus",
    "session_gpus",
    "max_concurrent_cells",
    "max_queued_cells",
    "queue_timeout_seconds",
    "max_concurrent_tool_calls",
    "max_queued_tool_calls",
    "tool_queue_timeout_seconds",
    "audit_retention_days",
)


class _ProjectSource(NamedTuple):
    """A project's settings file, its layer, and whether the user trusts it."""

    file: ProjectFile
    layer: Layer
    trusted: bool


class Configuration:
    """The settings in force, with the origin of each value and warnings for the user.

    `given` holds flags or library arguments. `defaults` lets toolsets replace built-in defaults;
    the paths that it allows add to the user's.
    """

    settings: Settings
    origins: dict[str, str]
    notices: list[str]
    _taken: list[str]
    _watched: list[str]
    _stamps: list[tuple[int, ...] | None]

    def __init__(
        self,
        paths: Paths,
        given: Mapping[str, object],
        defaults: Mapping[str, object] | None = None,
    ) -> None:
        self.paths = paths
        self.owner: str | None = None
        self._foreign_project: Path | None = None
        self.user_file = paths.config / FILE_NAME
        self.trust = TrustStore(paths)
        of_toolsets = layers.checked(defaults or {}, lambda _: "the toolset's default")
        self._defaults = of_toolsets.resolved()
        self._unstored_grants: tuple[Layer, ...] = ()
        # Resolved once, so that a symlink made later cannot move what they allow.
        self._overrides = [layers.from_variables().resolved(), layers.from_given(given).resolved()]
        self._start(location.locate_project(paths, given), outer=[])

    def for_owner(self, owner: str) -> Self:
        """These settings with the owner's own folders.

        The project is the owner's workspace, unless the token store gives them the server's.
        """
        from recoil.config.tokens import TokenStore

        project = self.settings.project
        holder = TokenStore(self.paths).owner_of(project)
        other = copy.copy(self)
        other.owner, other.paths = owner, self.paths.for_owner(owner)
        if holder == owner:
            place = Layer(lambda _: "the owner's project", {"project": project})
        else:
            place = Layer(lambda _: "the owner's workspace", location.workspace(other.paths).values)
            other._foreign_project = project if holder else None
        other._overrides = [*self._overrides, place]
        own = place.values["project"]
        other._start(place, outer=[folder for folder in self._folders if folder != own])
        return other

    def refresh(self) -> bool:
        """Load the settings files and the trust store again if edited.

        True if `settings` changed.
        """
        stamps = self._stamp_files()
        if stamps == self._stamps:
            return False
        self._stamps = stamps
        before, origins = self.settings, self.origins
        self._load()
        kept = {key: getattr(before, key) for key in NEED_RESTART}
        if late := [key for key in kept if getattr(self.settings, key) != kept[key]]:
            self.notices.append(f"The change to {', '.join(late)} takes effect after a restart.")
        self.origins.update({key: origins[key] for key in kept})
        after = self.settings.model_copy(update=kept)
        self.settings = before if vars(after) == vars(before) else after
        return self.settings is not before

    def is_from_user(self, key: str) -> bool:
        """Whether `key` was set by a flag, a variable or the user's file, not by a project."""
        own = (*self._overrides, *self._user_layers)
        return any(key in layer.values and layer.origin(key) == self.origins[key] for layer in own)

    def allow_until_exit(self, kind: str, value: str) -> None:
        """Like `recoil allow`, from the next `refresh` on, but stored nowhere."""
        key = "network" if kind == "net" else f"allow_{kind}"
        self._unstored_grants += (layers.checked({key: value}, lambda _: "the user's answer"),)
        self._stamps = []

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
        self._last_project_files = {
            folder: ProjectFile(folder / FILE_NAME) for folder in self._folders
        }
        self._taken = []
        files = [self.user_file, self.trust.file, *(folder / FILE_NAME for folder in self._folders)]
        self._watched = [str(file) for file in files]
        # Taken before reading, so that an edit in between is seen by the next refresh.
        self._stamps = self._stamp_files()
        self._load()
        self._project = self.settings.project
        location.check_project(self._project, self.origins["project"])

    def _stamp_files(self) -> list[tuple[int, ...] | None]:
        return list(map(stamp, self._watched))

    def _load(self) -> None:
        self.notices = []
        sources = [self._read_project_file(folder) for folder in self._folders]
        above = [*(source.layer for source in sources if source.trusted), *self._overrides]
        project = self._project or merge([self._place, *above])[0].project
        general, section, grants = self._read_user_file(project)
        below = [general, self._place, section]
        stated = merge([*below, *above])[0]
        added = [self._defaults.only(PATH_LISTS), grants, *self._unstored_grants]
        written = merge([*below, *above], added)[0].allow_write
        writable = (project, *(Path(os.path.realpath(path)) for path in written))

        stack = [self._defaults.without(PATH_LISTS)]
        stack += [self._real(layer, writable) for layer in below]
        if stated.http:
            stack.insert(0, hosting.DEFAULTS)
        for source in sources:
            layer = source.layer if source.trusted else self._untrusted(source, stack, stated)
            stack.append(self._real(layer, writable))
        added = [self._real(layer, writable) for layer in added]
        self.settings, self.origins = merge([*stack, *self._overrides], added)
        if self.owner:
            self.settings, notices = hosting.kept_apart(self.settings, self._foreign_project)
            self.notices += notices
        if self.origins["project"] == location.WORKSPACE_ORIGIN and not stated.http:
            self.notices.append(
                f"Recoil was started in / or the home folder, so the project is its workspace, "
                f"{project}. To work elsewhere, start it with --project DIR."
            )

    def _untrusted(self, source: _ProjectSource, below: list[Layer], stated: Settings) -> Layer:
        """The part of an untrusted project file that applies.

        Over HTTP, a file that one owner's code can write does not affect other owners.
        """
        layer = tightening(source.layer, merge(below)[0])
        is_own = self.owner and source.file.path.parent == self._folders[-1]
        if stated.http and not is_own:
            layer = layer.only(())
        if source.file.path.parent != self._foreign_project:
            overridden = {key for each in self._overrides for key in each.values}
            self.notices += source.file.distrust_notices({*layer.values, *overridden})
        return layer

    def _read_project_file(self, folder: Path) -> _ProjectSource:
        try:
            file = ProjectFile.read(folder)
            trusted = bool(file.table) and self.trust.is_trusted(file.path, file.content)
            layer = file.layer(trusted=trusted)
            self._last_project_files[folder] = file
        except RecoilError as error:
            if folder != self._foreign_project:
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
        """Raise `error` at startup, and only warn of it in a running server.

        Otherwise a broken file would lock out the owner who has to mend it.
        """
        if self._project is None and self.owner is None:
            raise error
        self.notices.append(f"{error} Until then, the last good version of the file applies.")

    def _real(self, layer: Layer, writable: tuple[Path, ...]) -> Layer:
        layer, notices = resolve_safely(layer, writable)
        self.notices += notices
        return layer
