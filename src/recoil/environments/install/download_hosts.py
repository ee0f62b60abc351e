"""Refuses an install that would download from a host which is neither an index nor allowed.

uv's download step has the whole network, because an index may keep its files anywhere. So the
URLs that code can have written are checked before that step starts.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from recoil.base.safe_files import load_toml
from recoil.base.text import shorten_list
from recoil.config.network import Host
from recoil.environments.find.interpreters import installation_of, server_python
from recoil.environments.find.workspaces import workspace_root
from recoil.environments.indexes.project_indexes import project_indexes
from recoil.environments.install.uv import Uv, UvCommand
from recoil.environments.manifest.named_urls import NamedHosts, hosts_in, strings_in
from recoil.environments.manifest.requirement_files import requirement_lines
from recoil.environments.reading import (
    MAX_GENERATED_BYTES,
    Table,
    items,
    read_pyproject,
    read_toml,
    table,
)
from recoil.errors import ErrorCode, RecoilError
from recoil.render.errors import AdvisedError
from recoil.sandbox.layout import Level, level_of
from recoil.sandbox.network.hosts import REFUSAL, HostList

# How many of a lock file's packages to look up before giving up on a host of theirs.
MAX_LOOKUPS = 3

_PIN = re.compile(r"\w[\w.-]*==[\w.+!-]+")
_UNCACHED = re.compile(r"Failed to download(?: and build)? `([^`]+ @ [^`]+)`")


@dataclass(frozen=True)
class DownloadHosts:
    """The check for one change to an environment. `read` is what uv may read besides the policy."""

    uv: Uv
    python_version: str
    read: tuple[Path, ...]
    # Hosts at which an index was seen to keep its files.
    _file_hosts: set[Host] = field(default_factory=set)

    async def check(self, command: UvCommand) -> bool:
        """Raise PACKAGE_ERROR if `command`, or a file that it reads, names another host.

        Returns False if a local project computes its dependencies: see `check_dry_run`.
        """
        project = self.uv.project
        named = NamedHosts(project or self.uv.services.settings.project, self._can_read)
        named.add_lines(requirement_lines("\n".join(command.lines)), "A requirement")
        locked: list[Table] = []
        if project:
            root = workspace_root(project)
            named.add_uv_settings(read_toml(root / "uv.toml", inside=root), "uv.toml", root)
            named.add_uv_settings(table(read_pyproject(root), "tool", "uv"), "pyproject.toml", root)
            if command.reads_project:
                named.add_project(project)
                named.add_project(root)
            if not command.is_pip:
                lock = read_toml(root / "uv.lock", inside=root, limit=MAX_GENERATED_BYTES)
                locked = [table(package) for package in items(lock.get("package"))]
                named.add_lock(locked, root)
        self._refuse_others(named.found)
        # `uv lock` fetches no locked file, and replaces those of an index that is no longer used.
        if command.arguments[0] == "sync":
            await self._check_locked_files(locked)
            return True
        return not named.is_incomplete

    def check_dry_run(self, stderr: str) -> None:
        """Check the URLs that an offline run of uv lacked. uv tries those before any index."""
        hosts = (host for line in _UNCACHED.findall(stderr) for host in hosts_in(line))
        self._refuse_others(dict.fromkeys(hosts, "A local package"))

    def _refuse_others(self, named: Mapping[Host, str]) -> None:
        """`named` maps each host to what names it. The user is asked about the first refused."""
        if refused := [host for host in named if not self._permits(host)]:
            listed = shorten_list([str(host) for host in refused])
            advice = self.uv.services.access.diagnose(f"{REFUSAL} {refused[0]}")
            raise AdvisedError(
                ErrorCode.PACKAGE_ERROR,
                f"{named[refused[0]]} names a host that is neither a package index nor allowed. "
                f"Nothing was sent to {listed}.",
                advice or "Remove the requirement.",
            )

    async def _check_locked_files(self, packages: list[Table]) -> None:
        """A locked file may lie on a host that the package's index itself links to."""
        by_host: dict[Host, list[Table]] = {}
        for package in packages:
            for host in set(_file_hosts(package)):
                by_host.setdefault(host, []).append(package)
        for host, there in by_host.items():
            for package in [each for each in there if each.get("wheels")][:MAX_LOOKUPS]:
                if not self._permits(host):
                    await self._ask_index(package)
        self._refuse_others(dict.fromkeys(by_host, "uv.lock"))

    async def _ask_index(self, package: Table) -> None:
        """Note the hosts of the files that the index lists for a locked package."""
        registry = str(table(package, "source").get("registry"))
        pin = f"{package.get('name')}=={package.get('version')}"
        if not _PIN.fullmatch(pin):
            return
        python = server_python()
        options = ["--no-deps", "--no-build", "--universal", "--no-header", "--format=pylock.toml"]
        options.append(f"--python-version={self.python_version}")
        if (hosts := list(hosts_in(registry))) and all(map(self._indexes.allows, hosts)):
            options.append(f"--index={registry}")
        command = UvCommand(("pip", "compile", "-", *options, "--python", str(python)), (pin,))
        read = (*self.read, python, installation_of(python) or python)
        # A copy in another of the user's sources would be chosen in place of this index's.
        indexes = [
            index
            for index in map(table, items(self.uv.user_indexes.uv_settings.get("index")))
            if index.get("default") or list(hosts_in(str(index.get("url")))) == hosts
        ]
        done = await self.uv.run(
            command,
            online=True,
            read=read,
            variables={"UV_FIND_LINKS": ""},
            settings={"find-links": [], "index": indexes},
        )
        if done.exit_code == 0:
            for listed in items(load_toml(done.stdout).get("packages")):
                self._file_hosts.update(_file_hosts(listed))

    def _permits(self, host: Host) -> bool:
        allowed = HostList.parse(self.uv.services.settings.network)
        return allowed.allows(host) or self._indexes.allows(host) or host in self._file_hosts

    @cached_property
    def _indexes(self) -> HostList:
        """The user's indexes, and the project's, which the user has trusted."""
        user, project = self.uv.user_indexes, self.uv.project
        texts = [*user.locations, *(project_indexes(project) if project else ())]
        hosts: list[Host] = []
        for word in " ".join(texts).split():
            with suppress(RecoilError):
                hosts += hosts_in(word)
        return HostList(tuple(hosts))

    def _can_read(self, path: Path) -> bool:
        policy = self.uv.services.access.policy()
        levels = dict.fromkeys((*policy.read, *policy.write), Level.READ)
        levels |= dict.fromkeys(policy.hidden, Level.HIDDEN) | dict.fromkeys(self.read, Level.READ)
        return level_of(path, levels) != Level.HIDDEN


def _file_hosts(package: Table) -> Iterator[Host]:
    for file in (package.get("sdist"), *items(package.get("wheels"))):
        for url in strings_in(table(file).get("url")):
            yield from hosts_in(url)
