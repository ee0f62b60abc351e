"""What to do about an import that failed."""

import sys

from recoil.environments import installed
from recoil.environments.environment import Environment
from recoil.environments.import_names import distribution_for, known_distribution


def missing_import_advice(module: str, environment: Environment) -> str | None:
    """The call that installs `module`, unless installing cannot be the cure."""
    top, _, below = module.partition(".")
    if not top.isidentifier() or top.startswith("_") or top in sys.stdlib_module_names:
        return None
    # Python reports a dotted name only when the package above it did import.
    if below and known_distribution(module) is None:
        return None
    name = distribution_for(module)
    if installed.canonical(name) in installed.versions(environment):
        return None
    # A guess is marked as one, since a mistyped name may belong to a stranger's package.
    lead = f"It comes from {name}:" if known_distribution(module) else "If that is its name, use"
    return (
        f"{module} is not installed in {environment.name}. {lead} "
        f'packages(action="install", packages=["{name}"]).'
    )
