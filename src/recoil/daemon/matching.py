"""Deciding whether a new client may use a kept runtime."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from recoil.base.paths import Paths
from recoil.config import Configuration, layers
from recoil.config.files import FILE_NAME, read_file
from recoil.config.merging import DEFAULT_ORIGIN
from recoil.config.sources import NEED_RESTART
from recoil.core import RuntimeCore
from recoil.daemon import link
from recoil.daemon.link import Message
from recoil.errors import RecoilError
from recoil.server import toolsets
from recoil.upstream.source import pin

SHELL_KEEP_SECONDS = 7200
_KEEP_VARIABLE = "RECOIL_KEEP_SECONDS"
# These variables are compared after resolving, not as raw strings.
_RESOLVED = ("RECOIL_HOME", "RECOIL_PROJECT", _KEEP_VARIABLE)
_DEVICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_SET_BY_SHELLS = ("_", "PWD", "OLDPWD", "SHLVL")
_REFERENCE = re.compile(rb"(?:env:|\$\{)+(\w+)", re.IGNORECASE)

# A command's options, with its settings as `given`. Raises RecoilError.
Parse = Callable[[Sequence[str]], dict[str, Any]]


class ClientOffer:
    """The command line and variables that a front sends. Raises RecoilError if they are invalid."""

    def __init__(self, offer: Message, parse: Parse) -> None:
        self.is_shell = offer["arguments"][0] == "run"
        self.options = parse(offer["arguments"])
        self.given: dict[str, object] = self.options.pop("given")
        self.folder: str = offer["folder"]
        self.build: str = offer["build"]
        self.env: Mapping[str, str] = offer["env"]
        keep = self.given.pop("keep_seconds", self.env.get(_KEEP_VARIABLE, "").strip() or None)
        self.keep = {} if keep is None else {"keep_seconds": keep}
        flags = layers.from_given(self.given, Path(offer["cwd"]))
        self.flags = flags.resolved().without(["project"]).values

    def keep_seconds(self, configuration: Configuration) -> float:
        """How long sessions are kept, given the settings that these options lead to."""
        is_unsaid = configuration.origins["keep_seconds"] == DEFAULT_ORIGIN
        wanted = configuration.settings.keep_seconds
        return SHELL_KEEP_SECONDS if self.is_shell and is_unsaid else wanted


class LaunchOptions:
    """The options of the client that started this process, which later clients must match."""

    def __init__(self, first: ClientOffer) -> None:
        self.first = first
        self._build = link.build()
        self._env = dict(os.environ)
        os.environ.pop(_KEEP_VARIABLE, None)  # Each client brings its own.

    def configure(self, newcomer: ClientOffer) -> Configuration:
        """The settings that a new runtime would have now, for a client that `fits`."""
        return toolsets.configure(Paths.locate(), self.first.given | newcomer.keep)

    def fits(self, newcomer: ClientOffer, runtime: RuntimeCore) -> bool:
        """Whether the client has the same folder and flags, and the same relevant variables."""
        if (newcomer.folder, newcomer.flags) != (self.first.folder, self.first.flags):
            return False
        names = {*self._env, *newcomer.env}.difference(_RESOLVED, _SET_BY_SHELLS)
        changed = {name for name in names if self._env.get(name) != newcomer.env.get(name)}
        if not changed:
            return True
        # The other toolsets have settings of their own in variables.
        if runtime.settings.toolset != ("recoil",):
            return False
        passed = {*runtime.settings.pass_env, *_DEVICES, *self._referenced(runtime)}
        return not any(name in passed or name.startswith("RECOIL_") for name in changed)

    def is_outdated(
        self, newcomer: ClientOffer, fresh: Configuration, runtime: RuntimeCore
    ) -> bool:
        """Whether Recoil was upgraded, or a settings file has a change that needs a restart."""
        keys = set(NEED_RESTART) - {"keep_seconds"}
        return (
            newcomer.build != self._build
            or any(getattr(fresh.settings, key) != getattr(runtime.settings, key) for key in keys)
            or pin(fresh) != runtime.shared.pinned
        )

    def _referenced(self, runtime: RuntimeCore) -> set[str]:
        settings, texts = runtime.settings, [ascii(self.first.given).encode()]
        files = (runtime.configuration.user_file, settings.project / FILE_NAME, settings.mcp_config)
        for path in filter(None, files):
            with suppress(RecoilError):
                texts.append(read_file(path) or b"")
        return {name.decode() for text in texts for name in _REFERENCE.findall(text)}
