"""Compiling new packages at install time, since a session cannot write to its environment."""

import asyncio
import os
from collections.abc import Iterable
from importlib.resources import files

from recoil.environments.environment import Environment
from recoil.environments.find.interpreters import readable_folders
from recoil.environments.installed import distributions
from recoil.environments.services import EnvironmentServices

# Starting an interpreter costs about as much as compiling a few files.
FILES_PER_PROCESS = 50
MAX_PROCESSES = 8


async def compile_packages(
    services: EnvironmentServices, environment: Environment, names: Iterable[str]
) -> None:
    """A failure is no error: Python then compiles the module when it is imported."""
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
    policy = services.access.policy(
        read=readable_folders(environment), write=(environment.prefix, cache)
    )
    await asyncio.gather(
        *(
            services.launcher.run(
                (str(environment.python), "-I", "-S", "-c", program, str(cache)),
                policy=policy,
                variables=services.access.variables(),
                cwd=environment.prefix,
                stdin=b"\0".join(sources[share::count]),
            )
            for share in range(count)
        )
    )
