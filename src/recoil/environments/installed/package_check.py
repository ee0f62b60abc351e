"""Whether a name is installed, as a distribution or as an import. Nothing is imported."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from recoil.environments.environment import Environment
from recoil.environments.installed import distributions
from recoil.environments.installed.missing_imports import known_distribution
from recoil.environments.manifest.requirements import MAX_REQUIREMENT_CHARS, some


@dataclass(frozen=True)
class PackageCheck:
    """The answer for one name. Without a `version`, it is not installed."""

    name: str
    distribution: str | None = None
    version: str | None = None
    location: Path | None = None
    # False if the name came with a range that the version lies outside.
    satisfies: bool = True

    def __str__(self) -> str:
        if self.version is None:
            known = known_distribution(self.name)
            return f"{self.name}: not installed" + (f" (its package is {known})" if known else "")
        state = "installed" if self.satisfies else "another version is present"
        return f"{self.name}: {state} ({self.distribution} {self.version})"


def check(environment: Environment, names: Sequence[str]) -> list[PackageCheck]:
    versions = distributions.versions(environment)
    return [_check(environment, versions, n.strip()[:MAX_REQUIREMENT_CHARS]) for n in some(names)]


def _check(environment: Environment, versions: dict[str, str], text: str) -> PackageCheck:
    name, requirement = text, None
    with suppress(
        ValueError, RecursionError
    ):  # An import name such as _cffi_backend does not parse.
        requirement = Requirement(text)
        name = requirement.name
    known, package = distributions.distributions(environment), distributions.canonical(name)
    providers = (found for found in known.values() if name in found.modules)
    if found := known.get(package) or next(providers, None):
        package, version, location = found.name, found.version, found.metadata.parent
    elif package in versions:
        version, location = versions[package], environment.prefix
    elif _is_standard(environment, name):
        package, version, location = "standard library", environment.version, environment.prefix
    else:
        return PackageCheck(text)
    satisfies = True
    if requirement and requirement.specifier:
        with suppress(ValueError):  # conda's versions need not be Python's.
            satisfies = requirement.specifier.contains(version, prereleases=True)
    return PackageCheck(text, package, version, location, satisfies)


def _is_standard(environment: Environment, module: str) -> bool:
    """Whether the name is a module of the standard library.

    By the environment's own files, since modules come and go between versions.
    """
    if not all(map(str.isidentifier, module.split("."))) or len(module) > 100:
        return False
    minor, path = environment.minor, module.replace(".", "/")
    files = (f"{path}.py", f"{path}/__init__.py", f"lib-dynload/{module}.*")
    patterns = [f"{lib}/{file}" for lib in (f"lib*/py*{minor}*", "Lib") for file in files]
    roots = [root for root in environment.installations if root.is_dir()]
    return module in (*sys.builtin_module_names, "os.path") or any(
        any(root.glob(pattern)) for root in roots for pattern in patterns
    )
