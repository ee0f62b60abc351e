"""`recoil doctor`: show what is really in force, by trying it."""

import asyncio
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import click

import recoil
from recoil.base.paths import Paths
from recoil.cli.options import settings_options
from recoil.cli.terminal import say
from recoil.config import Configuration
from recoil.environments.resolver import EnvironmentResolver
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.watch import FileWatch
from recoil.masking import Masker
from recoil.model.notices import notice
from recoil.placement import check_platform
from recoil.processes.channel import ChannelClosed
from recoil.processes.launch import InterpreterSpec
from recoil.processes.launcher import Launcher
from recoil.render.notices import word, word_all
from recoil.sandbox.access import Access
from recoil.sandbox.detect import choose_sandbox
from recoil.sandbox.layout import is_within
from recoil.sandbox.policy import Sandbox
from recoil.sandbox.selftest import run_selftest
from recoil.sandbox.system import base_interpreter, interpreter_files
from recoil.server import toolsets
from recoil.sessions.memory.checkpoint_probe import describe_checkpoints

# Long enough for a cold disk; an interpreter that hangs must not hang the diagnosis.
START_TIMEOUT_SECONDS = 60


class Findings:
    """Prints as it goes, and keeps the warnings and problems for the end."""

    def __init__(self, *, to_share: bool) -> None:
        # It will be posted, so it leaves out the settings, and the user's name in paths.
        self.to_share = to_share
        self.masker = Masker()
        self.masker.learn(os.environ)
        self.warnings: list[str] = []
        self.problems: list[str] = []

    def heading(self, title: str) -> None:
        click.secho(f"\n{title}", bold=True)

    def line(self, text: str, colour: str | None = None) -> None:
        if self.to_share and (home := Path.home()) != home.parent:
            text = text.replace(f"{home}{os.sep}", f"~{os.sep}")
        say(f"  {self.masker.mask(text)}", colour)

    def finding(self, promise: str, outcome: str, seconds: float, failure: str) -> None:
        self.line(f"{outcome:<8} {seconds:4.1f} s  {promise}")
        if failure:
            self.problems.append(f"{promise}: {failure}")

    @contextmanager
    def section(self, title: str) -> Iterator[None]:
        self.heading(title)
        try:
            yield
        except RecoilError as error:
            self.line("Not working: see Problems, below.", "red")
            self.problems.append(str(error))

    def conclude(self) -> None:
        for title, entries, colour in (
            ("Warnings", self.warnings, "yellow"),
            ("Problems", self.problems, "red"),
        ):
            if entries:
                self.heading(title)
            for line in "\n".join(dict.fromkeys(entries)).splitlines():
                self.line(line, colour)
        if not self.problems:
            click.secho("\nRecoil is ready.", fg="green")


@click.command("doctor")
@click.option(
    "--self-test",
    is_flag=True,
    help="Also try cells, crashes, undo, fork and revert, and print a report for a bug tracker.",
)
@settings_options
def command(given: dict[str, object], self_test: bool) -> None:
    """Show the settings, sandbox and interpreter in force, and how to fix what is wrong.

    Give it the flags that you give `recoil serve`. Exits with 1 if code could not run.
    """
    click.echo(f"Recoil {version('recoil-mcp')}")
    report = Findings(to_share=self_test)
    with report.section("System"):
        report.line(f"{platform.platform()}; the server runs on Python {platform.python_version()}")
        check_platform()
    configuration = None
    with report.section("Settings"):
        configuration = toolsets.configure(Paths.locate(), given)
        report.masker.learn(configuration.settings.env)
        report.warnings += configuration.notices
        if self_test:
            report.line("Left out of this report; `recoil doctor` shows them.")
        else:
            _show_settings(report, configuration)
    if configuration:
        with tempfile.TemporaryDirectory(prefix="recoil-") as temporary:
            asyncio.run(_examine(report, configuration, Path(temporary).resolve(), self_test))
    report.conclude()
    sys.exit(1 if report.problems else 0)


def _show_settings(report: Findings, configuration: Configuration) -> None:
    for key, value in configuration.settings:
        # The values of the [env] table may be secrets by any name.
        items = value if isinstance(value, tuple | dict) else [] if value is None else [value]
        shown = ", ".join(map(str, items)) or "-"
        report.line(f"{key:<22} {shown}  ({configuration.origins.get(key, 'default')})")
    report.heading("Recoil's files")
    paths = configuration.paths
    places = {"settings": configuration.user_file, "data": paths.data, "cache": paths.cache}
    for name, path in (places | {"audit log": paths.audit}).items():
        report.line(f"{name:<22} {path}")


async def _examine(
    report: Findings, configuration: Configuration, temporary: Path, self_test: bool
) -> None:
    access = Access(configuration, temporary)
    sandbox = launch = None
    with report.section("Sandbox"):
        chosen = await choose_sandbox(configuration.settings.sandbox, access.folders(write=True))
        await _try_sandbox(report, chosen, access, configuration)
        sandbox = chosen
    if sandbox:
        launcher = Launcher(sandbox, temporary)
        watch = FileWatch(configuration, access, report.masker, "doctor")
        try:
            with report.section("Interpreter"):
                resolver = EnvironmentResolver(configuration, access, launcher, report.masker)
                launch = await _try_interpreter(
                    report, resolver, launcher, configuration.settings.project
                )
            with report.section("Checkpoints"):
                await _try_checkpoints(report, launcher, launch or _own_interpreter(access))
        finally:
            await launcher.close()
        if watch.partial:
            report.warnings.append(word(notice("files_partial", reason=watch.partial)))
        if self_test:
            from recoil.cli.self_test import try_promises  # The SDK is slow to import.

            report.heading("Self-test, in a scratch project")
            python = launch.python if launch else Path(sys.executable)
            await try_promises(python, configuration.settings.sandbox, report.finding)


async def _try_sandbox(
    report: Findings, sandbox: Sandbox, access: Access, configuration: Configuration
) -> None:
    report.line(f"{sandbox.name}: {sandbox.description}")
    if os.name == "posix":
        report.line("Tried just now, from inside:")
        for finding in await run_selftest(sandbox, access, configuration.paths.config):
            tried = f"  {'allowed' if finding.succeeded else 'blocked'}  {finding.action}"
            if finding.succeeded == finding.needed:
                report.line(tried)
            else:
                report.line(f"{tried} (gap)", "yellow")
    writable = access.folders(write=True)
    if sandbox.name == "off":
        report.warnings.append("The sandbox is off. Remove that setting to turn it on.")
    elif sandbox.name == "landlock":
        report.warnings.append("To close the gaps, install bubblewrap and use --sandbox auto.")
    if any(is_within(Path(path).resolve(), writable) for path in (recoil.__file__, sys.prefix)):
        report.warnings.append(
            "Code can edit this installation of Recoil, and so escape at its next start."
            " Install it outside the project: uv tool install recoil-mcp"
        )
    if any(is_within(hidden, writable) for hidden in access.policy().hidden):
        report.warnings.append(
            "Recoil's own files lie in a writable folder. They stay hidden, but under Landlock"
            " alone code cannot create files beside them. Set RECOIL_HOME to another folder."
        )


async def _try_interpreter(
    report: Findings, resolver: EnvironmentResolver, launcher: Launcher, project: Path
) -> InterpreterSpec | None:
    """Returns the interpreter, unless it has yet to be made."""
    place = resolver.discovery(project).choose(None)
    name = place.name if place else resolver.store.default_name
    if (place is None or place.managed) and not resolver.store.exists(name):
        reason = place.reason if place else "the project has no environment"
        report.line(f"The managed environment {name}, made at the first call ({reason})")
        return None
    prepared = await resolver.prepare(project)
    environment, launch = prepared.environment, prepared.launch
    report.warnings += word_all(prepared.notices)
    report.line(f"{environment.python} ({environment.reason})")
    done = await launcher.run(
        [launch.python, "-c", "import sys; print(sys.version.split()[0])"],
        policy=launch.policy,
        variables=dict(launch.variables),
        cwd=launch.cwd,
        timeout=START_TIMEOUT_SECONDS,
    )
    if done.exit_code:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"{launch.python} does not start: {done.stderr.strip() or 'it gave no answer'}",
            "Make the environment again, or choose another with --python.",
        )
    report.line(f"Python {done.stdout.strip()}, {environment.kind}; it started just now")
    if not report.to_share:
        report.line(f"Variables: {', '.join(sorted(name for name, _ in launch.variables))}")
    return launch


def _own_interpreter(access: Access) -> InterpreterSpec:
    variables, policy = tuple(access.variables().items()), access.policy(read=interpreter_files())
    return InterpreterSpec(base_interpreter(), access.temporary, variables, policy)


async def _try_checkpoints(report: Findings, launcher: Launcher, launch: InterpreterSpec) -> None:
    try:
        async with asyncio.timeout(START_TIMEOUT_SECONDS):
            exact, words = await describe_checkpoints(launcher, launch)
    except (TimeoutError, ChannelClosed):
        exact, words = False, "Unknown: the interpreter hung or ended while it was being copied."
    report.line(words, None if exact else "yellow")
