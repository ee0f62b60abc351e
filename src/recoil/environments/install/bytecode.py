"""Compiling new packages at install time, since a session cannot write to its environment."""

import asyncio
import os
from collections.abc import Iterable
from functools import partial
from importlib.resources import files

from recoil.environments.environment import Environment
from recoil.environments.installed import distributions
from recoil.environments.services import EnvironmentServices

# Starting an interpreter costs about as much as compiling a few files.
FILES_PER_PROCESS = 50
MAX_PROCESSES = 8


async def compile_packages(
    services: EnvironmentServices, environment: Environment, names: Iterable[str]
) -> None:
    """Write the bytecode of the named packages.

    A failure is no error: Python then compiles the module when it is imported.
    """
    known = distributions.distributions(environment)
    sources = [
        os.fsencode(known[name].metadata.parent / file)
        for name in names
        if name in known
        for file in known[name].files
        # Test suites are most of the source of pandas or SciPy, and no session imports them.
        if file.endswith(".py") and "/tests/" not in file and not file.startswith("..")
    ]
    count = min(-(-len(sources) // FILES_PER_PROCESS), os.cpu_count() or 1, MAX_PROCESSES)
    program = files("recoil.environments.guest").joinpath("compile_bytecode.py").read_text()
    cache = services.installer_folder("bytecode-1")
    command = (environment.python, "-I", "-S", "-c", program, cache)
    run = partial(services.run, command, read=environment.readable, cwd=environment.prefix)
    shares = (b"\0".join(sources[start::count]) for start in range(count))
    await asyncio.gather(*(run(write=(environment.prefix, cache), stdin=each) for each in shares))
