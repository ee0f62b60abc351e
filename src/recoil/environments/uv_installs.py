"""Changing an environment with uv: downloads get the network, and build code does not.

uv downloads and builds in one process, so each change is first rehearsed on a twin of the
environment, with the network on and no build able to start. When uv stops at a package that it
has to build, that package is built from the cache under the session's policy, and the rehearsal
begins again. Once it passes, the cache holds everything, and the real change runs offline.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from recoil.environments.environment import Environment
from recoil.environments.failures import InstallerFailed
from recoil.environments.interpreters import installation_of, readable_folders
from recoil.environments.services import Progress, Services
from recoil.environments.twins import describe_packages, server_python, untouched_python
from recoil.environments.uv import Uv, scratch_folder
from recoil.environments.variables import entered
from recoil.processes.launch import Completed

# With this, Python ends before it runs any code. uv's own query passes -I, which ignores it.
_NO_BUILDS = {"PYTHONHASHSEED": "no-builds"}
_REFUSED = "PYTHONHASHSEED must be"
_UNBUILT = re.compile(r"Failed to (?:download and )?build `([^`]+)`")
_BUILD_NEEDS = re.compile(r"No solution found when resolving: (.+)")
# Building a build requirement may need another, but real chains are a few links long.
MAX_BUILD_DEPTH = 8


@dataclass(frozen=True)
class Command:
    """A uv command that installs or locks, and the lines of its requirements file, if any."""

    arguments: tuple[str, ...]
    lines: tuple[str, ...] = ()

    @classmethod
    def install(cls, lines: Sequence[str], *options: str) -> "Command":
        return cls(("pip", "install", "--no-compile-bytecode", "-r", "-", *options), tuple(lines))

    def adding(self, *arguments: str | Path) -> "Command":
        return replace(self, arguments=(*self.arguments, *map(str, arguments)))


@dataclass(frozen=True)
class UvInstaller:
    services: Services
    uv: Uv
    environment: Environment
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    on_output: Progress = None

    async def apply(self, command: Command, *, rebuild: Sequence[Path] = ()) -> Completed:
        """Run `command`. The `rebuild` folders are built anew, as their code may have changed."""
        settings = self.services.configuration.settings
        online = settings.network == "on" or settings.sandbox == "off"
        if not online:
            self._say("Downloading\n")
            await self._download(command, depth=0)
        command = command.adding(*(folder.as_uri() for folder in rebuild))
        return self._checked(await self._run(command, online=online, on_output=self.on_output))

    async def uninstall(self, names: Sequence[str]) -> Completed:
        command = Command(("pip", "uninstall", *names))
        return self._checked(await self._run(command, on_output=self.on_output))

    async def _download(self, command: Command, depth: int) -> None:
        """Fill the cache with all that `command` needs."""
        built: set[str | None] = set()
        while (done := await self._rehearse(command)).exit_code != 0:
            source = _unbuilt_source(done.stderr)
            if _REFUSED not in done.stderr or source in built or depth > MAX_BUILD_DEPTH:
                raise self._failure(done)
            built.add(source)
            self._say(f"Building {source or 'a local package'}\n")
            if source is None:  # uv learns the name of a bare folder from its build back end.
                await self._build(command.adding("--dry-run"), depth)
                continue
            with scratch_folder(self.services) as target:
                alone = Command.install([source], "--no-deps", "--target", str(target))
                builder = replace(self, write=(*self.write, target))
                if command.arguments[0] != "pip":  # A lock file spared uv the index's page.
                    await self._bare()._rehearse(Command.install([source], "--no-deps"))
                self._checked(await builder._build(alone, depth))

    async def _build(self, command: Command, depth: int) -> Completed:
        """Run `command` offline, downloading what a build back end asks for on the way."""
        asked: set[str] = set()
        while (done := await self._run(command)).exit_code != 0:
            needs = _BUILD_NEEDS.search(done.stderr)
            if needs is None or needs[1] in asked:
                if "build backend returned an error" in done.stderr:
                    raise self._failure(done)
                break
            asked.add(needs[1])
            lines = re.findall("`([^`]+)`", needs[1])
            await self._bare()._download(Command.install(lines), depth + 1)
        return done

    def _bare(self) -> "UvInstaller":
        """Resolves as if nothing were installed, as a build's own environment does."""
        return replace(self, environment=replace(self.environment, site_packages=()))

    async def _rehearse(self, command: Command) -> Completed:
        python = untouched_python(self.services, self.environment)
        if python is None and command.arguments[0] == "pip":
            command = command.adding("--python-version", self.environment.version)
        python = python or server_python()
        installations = (*self.environment.installations, installation_of(python) or python)
        with scratch_folder(self.services) as scratch:
            twin = scratch / "twin"
            made = await self.uv.run(
                ("venv", "--no-project", "--python", python, twin),
                online=False,
                read=installations,
                write=(scratch,),
            )
            self._checked(made)
            describe_packages(self.environment, next(twin.glob("lib/*/site-packages")))
            return await self.uv.run(
                command.adding("--python", twin).arguments,
                online=True,
                read=(*installations, *self.read),
                write=(scratch, *self.write),
                variables={
                    **_NO_BUILDS,
                    "UV_PROJECT_ENVIRONMENT": str(twin),
                    "UV_LINK_MODE": "symlink",
                },
                stdin="\n".join(command.lines),
                on_output=self._downloads_only(),
            )

    async def _run(
        self, command: Command, *, online: bool = False, on_output: Progress = None
    ) -> Completed:
        environment = self.environment
        variables = entered({"PATH": self.services.search_path()}, environment)
        return await self.uv.run(
            command.adding("--python", environment.python).arguments,
            online=online,
            read=(*readable_folders(environment), *self.read),
            write=(environment.prefix, *self.write),
            variables={**variables, "UV_PROJECT_ENVIRONMENT": str(environment.prefix)},
            stdin="\n".join(command.lines),
            on_output=on_output,
        )

    def _downloads_only(self) -> Progress:
        """Of a rehearsal's output, only the downloads really happen."""

        def report(text: str) -> None:
            for line in re.findall(r"Download(?:ing|ed) \S+.*", text):
                self._say(f"{line}\n")

        return report if self.on_output else None

    def _say(self, text: str) -> None:
        if self.on_output:
            self.on_output(text)

    def _checked(self, done: Completed) -> Completed:
        if done.exit_code != 0:
            raise self._failure(done)
        return done

    def _failure(self, done: Completed) -> InstallerFailed:
        if "build backend" not in done.stderr:
            advice = "Check the names and versions, and the index settings."
        else:
            advice = self.services.access.explain(done.stderr) or (
                "Correct the build, or choose a version that has a wheel. "
                "Build code has the session's sandbox and network."
            )
        return InstallerFailed(done, self.services.masker, advice)


def _unbuilt_source(errors: str) -> str | None:
    """The requirement that uv could not build; the last one named is the innermost."""
    sources = _UNBUILT.findall(errors)
    if not sources:
        return None
    source: str = sources[-1]
    return f"-e {source.partition(' @ ')[2]}" if "_editable` failed" in errors else source
