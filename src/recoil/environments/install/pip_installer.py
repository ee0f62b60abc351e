"""Installing with an environment's own pip, for clients that expect pip's records and output."""

from collections.abc import Sequence

from recoil.environments.activation import entered
from recoil.environments.environment import Environment
from recoil.environments.find.interpreters import readable_folders
from recoil.environments.indexes.user_indexes import connection_variables, local_files, pip_settings
from recoil.environments.install.failures import InstallerFailed
from recoil.environments.install.uv import installer_variables, scratch_folder
from recoil.environments.services import EnvironmentServices, Progress
from recoil.processes.launch import Completed

# Each would send the packages somewhere other than the environment.
_PLACES = ("user", "target", "prefix", "root", "python", "config-file", "cache-dir", "log")


async def install_with_pip(
    services: EnvironmentServices,
    environment: Environment,
    lines: Sequence[str],
    on_output: Progress,
) -> Completed:
    """pip cannot keep downloads apart from builds: call this only if code has the network."""
    cache = services.installer_folder("pip")
    variables = connection_variables() | {
        f"PIP_{key.upper().replace('-', '_')}": value
        for key, value in pip_settings().items()
        if key not in _PLACES
    }
    services.masker.learn(variables, withheld=True)
    with scratch_folder(services) as scratch:
        (file := scratch / "requirements.txt").write_text("\n".join(lines), encoding="utf-8")
        policy = services.access.policy(
            read=(*readable_folders(environment), *local_files([*variables.values()])),
            write=(environment.prefix, cache, scratch),
        )
        options = (
            "--no-input",
            "--no-compile",
            "--disable-pip-version-check",
            "--cache-dir",
            cache,
        )
        done = await services.launcher.run(
            (environment.python, "-m", "pip", "install", *options, "-r", file),
            policy=policy,
            variables=entered(installer_variables(services, scratch), environment) | variables,
            cwd=scratch,
            on_output=on_output,
        )
    if done.exit_code != 0:
        raise InstallerFailed(done, services.masker, "Check the names and versions.")
    return done
