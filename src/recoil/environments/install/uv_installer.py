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

from packaging.metadata import parse_email

from recoil.environments.activation import entered
from recoil.environments.environment import Environment
from recoil.environments.find.interpreters import installation_of, server_python
from recoil.environments.install.download_hosts import DownloadHosts
from recoil.environments.install.failures import checked
from recoil.environments.install.stub_venv import make_stub, untouched_python
from recoil.environments.install.uv import Uv, UvCommand
from recoil.environments.reading import Table, read_text
from recoil.environments.services import EnvironmentServices, Progress
from recoil.model.notices import Notice
from recoil.processes.launch import Completed

# Building a build requirement may need another, but real chains are a few links long.
MAX_BUILD_DEPTH = 8

# With this, Python ends before it runs any code. uv's own query passes -I, which ignores it.
_NO_BUILDS = {"PYTHONHASHSEED": "no-builds"}
_BUILD_REFUSED = "PYTHONHASHSEED must be"
_UNBUILT = re.compile(r"Failed to (?:download and )?build `([^`]+)`")
_BUILD_NEEDS = re.compile(r"No solution found when resolving: (.+)")
_METADATA_KEYS = ("name", "version", "requires_dist", "requires_python", "provides_extra")


@dataclass(frozen=True)
class UvInstaller:
    """Applies uv commands to one environment. `read` and `write` are further paths for uv."""

    services: EnvironmentServices
    uv: Uv
    environment: Environment
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    # Told to uv, or it would fetch these sdists again, and an index that sends no ETag would make
    # it drop what was built from them.
    built_metadata: list[Table] = field(default_factory=list)

    async def apply(self, command: UvCommand, *, rebuild: Sequence[Path] = ()) -> Completed:
        """Run `command`. The `rebuild` folders are built anew, as their code may have changed."""
        online = self.services.code_has_network
        if not online:
            self.services.say("Resolving and downloading\n")
            await self._download(command, depth=0)
        command = command.adding(*(folder.as_uri() for folder in rebuild))
        return self._checked(await self._run(command, self.services.say, online=online))

    async def uninstall(self, names: Sequence[str]) -> Completed:
        command = UvCommand(("pip", "uninstall", *names))
        return self._checked(await self._run(command, self.services.say))

    async def _download(self, command: UvCommand, depth: int) -> None:
        """Fill the cache with all that `command` needs."""
        built: set[str | None] = set()
        readable = (*self.read, *self.write, *self.environment.readable)
        hosts = DownloadHosts(self.uv, self.environment.version, readable)
        is_checked = await hosts.check(command)
        while True:
            if not is_checked:
                hosts.check_dry_run((await self._run(command.adding("--dry-run"))).stderr)
            if (done := await self._prefetch(command)).exit_code == 0:
                return
            source = _unbuilt_source(done)
            if _BUILD_REFUSED not in done.stderr or source in built or depth > MAX_BUILD_DEPTH:
                self._checked(done)
            built.add(source)
            self.services.say(f"Building {source or 'a local package'}\n")
            if source is None:  # uv learns the name of a bare folder from its build back end.
                await self._build(command.adding("--dry-run"), depth)
                continue
            alone = UvCommand.install([source], "--no-deps")
            if not command.is_pip:  # A lock file spared uv the index's page.
                await self._bare()._prefetch(alone)
            with self.services.scratch_folder() as target:
                builder = replace(self, write=(*self.write, target))
                self._checked(await builder._build(alone.adding("--target", target), depth))
                if "file:" not in source:
                    self.built_metadata.extend(_metadata_in(target))

    async def _build(self, command: UvCommand, depth: int) -> Completed:
        """Run `command` offline, downloading what a build back end asks for on the way."""
        asked: set[str] = set()
        while (done := await self._run(command)).exit_code != 0:
            needs = _BUILD_NEEDS.search(done.stderr)
            if needs is None or needs[1] in asked:
                is_fatal = "build backend returned an error" in done.stderr
                return self._checked(done) if is_fatal else done
            asked.add(needs[1])
            lines = re.findall("`([^`$]+)`", needs[1])
            await self._bare()._download(UvCommand.install(lines), depth + 1)
        return done

    def _bare(self) -> "UvInstaller":
        """An installer that resolves as if nothing were installed, as a build does."""
        return replace(self, environment=replace(self.environment, site_packages=()))

    async def _prefetch(self, command: UvCommand) -> Completed:
        """Leaves in uv's cache what `command` downloads, up to the first package to be built.

        uv has no option to download without installing, so it fails at a read-only stub.
        """
        environment = self.environment
        python = untouched_python(self.services, environment)
        if python is None and command.is_pip:
            command = command.adding("--python-version", environment.version)
        if command.arguments[0] == "lock":
            command = command.adding("--dry-run")
        python = python or server_python()
        pythons = (*environment.installations, installation_of(python) or python)
        with self.services.scratch_folder() as scratch:
            make_stub(stub := scratch / "stub", python, environment)
            # Only the environments of builds are filled, and those builds never start.
            places = {"UV_PROJECT_ENVIRONMENT": str(stub), "UV_LINK_MODE": "hardlink"}
            done = await self.uv.run(
                command.adding("--python", stub / "bin" / "python"),
                online=True,
                read=(*self.read, *pythons, stub),
                variables=_NO_BUILDS | places,
                settings={"dependency-metadata": self.built_metadata},
                on_output=self._say_downloads,
            )
        # One of the warnings before the errors is that the stub cannot be locked.
        at_stub = f"{scratch.name}/stub/lib" in f"\n{done.stderr}".partition("\nerror")[2]
        return replace(done, exit_code=0) if at_stub and _BUILD_REFUSED not in done.stderr else done

    async def _run(
        self, command: UvCommand, on_output: Progress = None, *, online: bool = False
    ) -> Completed:
        environment = self.environment
        variables = entered({"PATH": self.services.search_path()}, environment)
        return await self.uv.run(
            command.adding("--python", environment.python),
            online=online,
            read=(*environment.readable, *self.read),
            write=(environment.prefix, *self.write),
            variables={**variables, "UV_PROJECT_ENVIRONMENT": str(environment.prefix)},
            on_output=on_output,
        )

    def _say_downloads(self, text: str) -> None:
        """Report a prefetch's downloads, and not its installs, which do not really happen."""
        for line in re.findall(r"Download(?:ing|ed) .*", text):
            self.services.say(f"{line}\n")

    def _checked(self, done: Completed) -> Completed:
        advice: Notice | str = "Check the names and versions, and the index settings."
        if re.search(f"{_BUILD_REFUSED}|(?i:network.* (is|was) disabled)", done.stderr):
            advice = (
                "Builds run offline, and uv did not cache this download. The user can set "
                "cache-control for the index, or start Recoil with --network on."
            )
        elif done.exit_code and "build backend" in done.stderr:
            advice = self.services.access.diagnose(done.stderr) or (
                "Correct the build, or choose a version that has a wheel. "
                "Build code has the session's sandbox and network."
            )
        return checked(self.services, done, advice)


def _unbuilt_source(done: Completed) -> str | None:
    """The requirement that uv could not build; the last one named is the innermost."""
    sources: list[str] = _UNBUILT.findall(done.stderr)
    if sources and "_editable` failed" in done.stderr:
        return f"-e {sources[-1].partition(' @ ')[2]}"
    return sources[-1] if sources else None


def _metadata_in(target: Path) -> list[Table]:
    """What is installed in a folder, as entries of uv's `dependency-metadata` setting."""
    texts = (read_text(file, inside=target) for file in target.glob("*.dist-info/METADATA"))
    return [
        {key.replace("_", "-"): value for key, value in fields.items() if key in _METADATA_KEYS}
        for fields, _ in map(parse_email, filter(None, texts))
    ]
