"""`recoil doctor`: show the settings in force, and try the sandbox and the interpreter."""

import asyncio
import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import click

import recoil
from recoil.base.paths import Paths
from recoil.cli.doctor_checks import CHECKS, START_TIMEOUT_SECONDS, Setup
from recoil.cli.doctor_report import DoctorReport, Limit
from recoil.cli.options import settings_options
from recoil.config import Configuration
from recoil.environments.resolver import EnvironmentResolver
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.watch import FileWatch
from recoil.placement import check_platform
from recoil.processes.launch import InterpreterSpec
from recoil.processes.launcher import Launcher
from recoil.render.notices import word_all
from recoil.sandbox.access import Access
from recoil.sandbox.detect import choose_sandbox
from recoil.sandbox.layout import is_within
from recoil.sandbox.policy import Sandbox
from recoil.sandbox.selftest import ProbeResult, run_selftest
from recoil.sandbox.system import base_interpreter, interpreter_files
from recoil.server import toolsets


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
    report = DoctorReport(to_share=self_test)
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


def _show_settings(report: DoctorReport, configuration: Configuration) -> None:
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
    report: DoctorReport, configuration: Configuration, temporary: Path, self_test: bool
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
            interpreter = launch or _own_interpreter(access)
            setup = Setup(configuration, access, sandbox, launcher, interpreter, watch)
            await _run_checks(report, setup)
        finally:
            await launcher.close()
        if self_test:
            from recoil.cli.self_test import try_promises  # The SDK is slow to import.

            report.heading("Self-test, in a scratch project")
            python = launch.python if launch else Path(sys.executable)
            await try_promises(python, configuration.settings.sandbox, report.self_test_step)


async def _run_checks(report: DoctorReport, setup: Setup) -> None:
    for title, check in CHECKS.items():
        with report.section(title):
            result = await check(setup)
            if isinstance(result, Limit):
                report.line(result.effect, "yellow")
                report.limits.append(result)
            else:
                report.line(result)


async def _try_sandbox(
    report: DoctorReport, sandbox: Sandbox, access: Access, configuration: Configuration
) -> None:
    report.line(f"{sandbox.name}: {sandbox.description}")
    if os.name == "posix":
        _show_probes(
            report, sandbox, await run_selftest(sandbox, access, configuration.paths.config)
        )
    writable = access.folders(write=True)
    if sandbox.name == "off":
        report.warnings.append("The sandbox is off. Remove that setting to turn it on.")
    if any(is_within(Path(path).resolve(), writable) for path in (recoil.__file__, sys.prefix)):
        report.warnings.append(
            "Code can edit this installation of Recoil, and so escape at its next start."
            " Install it outside the project: in a clone, run `uv tool install .`"
        )
    if any(is_within(hidden, writable) for hidden in access.policy().hidden):
        report.warnings.append(
            "Recoil's own files lie in a writable folder. They stay hidden, but under Landlock"
            " alone code cannot create files beside them. Set RECOIL_HOME to another folder."
        )


def _show_probes(report: DoctorReport, sandbox: Sandbox, probes: list[ProbeResult]) -> None:
    report.line("Tried just now, from inside:")
    for probe in probes:
        tried = f"  {'allowed' if probe.succeeded else 'blocked'}  {probe.action}"
        if probe.succeeded == probe.needed:
            report.line(tried)
        else:
            report.line(f"{tried} ({'failed' if probe.needed else 'gap'})", "yellow")
        if probe.needed and not probe.succeeded:
            report.limits.append(_limit_of_failed(probe, sandbox))
    if sandbox.name != "off" and any(probe.succeeded and not probe.needed for probe in probes):
        remedies = {
            "landlock": "Install bubblewrap, and use --sandbox auto.",
            "bwrap": "A Linux with Landlock ABI 9 or later closes them.",
        }
        report.warnings.append(
            f"The actions marked as gaps are not stopped by {sandbox.description}. "
            + remedies.get(sandbox.name, "For code that you distrust, use Linux or a container.")
        )


def _limit_of_failed(probe: ProbeResult, sandbox: Sandbox) -> Limit:
    if probe.action.startswith("Write"):
        remedy = "Make the folder writable for your user, or choose one on a local disk."
    else:
        remedy = "Install bubblewrap, and use --sandbox auto. In a container, allow loopback."
    effect = f"Code cannot {probe.action[0].lower()}{probe.action[1:]}."
    return Limit(effect, f"{probe.failure}, under {sandbox.description}.", remedy)


async def _try_interpreter(
    report: DoctorReport, resolver: EnvironmentResolver, launcher: Launcher, project: Path
) -> InterpreterSpec | None:
    """Start the project's interpreter and return it, or None if its environment is not made yet."""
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
