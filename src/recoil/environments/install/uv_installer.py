"""Changing an environment with uv: downloads get the network, and build code does not.

uv downloads and builds in one process, so each change is first prefetched with the network on and
no build able to start. When uv stops at a package that it has to build, that package is built from
the cache under the session's policy, and the prefetch begins again. Once it passes, the cache
holds everything, and the real change runs offline.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from recoil.environments.activation import entered
from recoil.environments.environment import Environment
from recoil.environments.find.interpreters import readable_folders
from recoil.environments.install.failures import InstallerFailed
from recoil.environments.install.prefetch import (
    metadata_in,
    prefetch,
    stopped_at_build,
    unbuilt_source,
)
from recoil.environments.install.uv import Uv, UvCommand, scratch_folder
from recoil.environments.reading import Table
from recoil.environments.services import EnvironmentServices, Progress
from recoil.processes.launch import Completed

# Building a build requirement may need another, but real chains are a few links long.
MAX_BUILD_DEPTH = 8

_BUILD_NEEDS = re.compile(r"No solution found when resolving: (.+)")


@dataclass(frozen=True)
class UvInstaller:
    services: EnvironmentServices
    uv: Uv
    environment: Environment
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    on_output: Progress = None
    # Told to uv, or it would fetch these sdists again, and an index that sends no ETag would make
    # it drop what was built from them.
    built_metadata: list[Table] = field(default_factory=list)

    async def apply(self, command: UvCommand, *, rebuild: Sequence[Path] = ()) -> Completed:
        """Run `command`. The `rebuild` folders are built anew, as their code may have changed."""
        online = self.services.code_has_network
        if not online:
            self._say("Resolving and downloading\n")
            await self._download(command, depth=0)
        command = command.adding(*(folder.as_uri() for folder in rebuild))
        return self._checked(await self._run(command, online=online, on_output=self.on_output))

    async def uninstall(self, names: Sequence[str]) -> Completed:
        command = UvCommand(("pip", "uninstall", *names))
        return self._checked(await self._run(command, on_output=self.on_output))

    async def _download(self, command: UvCommand, depth: int) -> None:
        """Fill the cache with all that `command` needs."""
        built: set[str | None] = set()
        while (done := await self._rehearse(command)).exit_code != 0:
            source = unbuilt_source(done)
            if not stopped_at_build(done) or source in built or depth > MAX_BUILD_DEPTH:
                raise self._failure(done)
            built.add(source)
            self._say(f"Building {source or 'a local package'}\n")
            if source is None:  # uv learns the name of a bare folder from its build back end.
                await self._build(command.adding("--dry-run"), depth)
                continue
            alone = UvCommand.install([source], "--no-deps")
            if not command.is_pip:  # A lock file spared uv the index's page.
                await self._bare()._rehearse(alone)
            with scratch_folder(self.services) as target:
                builder = replace(self, write=(*self.write, target))
                self._checked(await builder._build(alone.adding("--target", target), depth))
                if "file:" not in source:
                    self.built_metadata.extend(metadata_in(target))

    async def _build(self, command: UvCommand, depth: int) -> Completed:
        """Run `command` offline, downloading what a build back end asks for on the way."""
        asked: set[str] = set()
        while (done := await self._run(command)).exit_code != 0:
            needs = _BUILD_NEEDS.search(done.stderr)
            if needs is None or needs[1] in asked:
                if "build backend returned an error" in done.stderr:
                    raise self._failure(done)
                break
            asked.add(needs[1])
            lines = re.findall("`([^`$]+)`", needs[1])
            await self._bare()._download(UvCommand.install(lines), depth + 1)
        return done

    def _bare(self) -> "UvInstaller":
        """Resolves as if nothing were installed, as a build's own environment does."""
        return replace(self, environment=replace(self.environment, site_packages=()))

    async def _rehearse(self, command: UvCommand) -> Completed:
        return await prefetch(
            self.services,
            self.uv,
            self.environment,
            command,
            read=self.read,
            metadata=self.built_metadata,
            on_output=self._say_downloads,
        )

    async def _run(
        self, command: UvCommand, *, online: bool = False, on_output: Progress = None
    ) -> Completed:
        environment = self.environment
        variables = entered({"PATH": self.services.search_path()}, environment)
        return await self.uv.run(
            command.adding("--python", environment.python),
            online=online,
            read=(*readable_folders(environment), *self.read),
            write=(environment.prefix, *self.write),
            variables={**variables, "UV_PROJECT_ENVIRONMENT": str(environment.prefix)},
            on_output=on_output,
        )

    def _say_downloads(self, text: str) -> None:
        """Of what a prefetch reports, only the downloads really happen."""
        for line in re.findall(r"Download(?:ing|ed) .*", text):
            self._say(f"{line}\n")

    def _say(self, text: str) -> None:
        if self.on_output:
            self.on_output(text)

    def _checked(self, done: Completed) -> Completed:
        if done.exit_code != 0:
            raise self._failure(done)
        return done

    def _failure(self, done: Completed) -> InstallerFailed:
        if stopped_at_build(done) or re.search("network.* (is|was) disabled", done.stderr, re.I):
            advice = (
                "Builds run offline, and uv did not cache this download. The user can set "
                "cache-control for the index, or start Recoil with --network on."
            )
        elif "build backend" in done.stderr:
            advice = self.services.access.explain(done.stderr) or (
                "Correct the build, or choose a version that has a wheel. "
                "Build code has the session's sandbox and network."
            )
        else:
            advice = "Check the names and versions, and the index settings."
        return InstallerFailed(done, self.services.masker, advice)
