"""What a change did to an environment."""

from dataclasses import dataclass, field, replace
from typing import Self

from recoil.environments.environment import Environment
from recoil.environments.installed import distributions
from recoil.processes.launch import Completed


@dataclass(frozen=True)
class InstallReport:
    environment: Environment
    # New packages, and those whose version changed.
    installed: dict[str, str] = field(default_factory=dict)
    removed: dict[str, str] = field(default_factory=dict)
    stdout: str = ""
    stderr: str = ""
    notices: tuple[str, ...] = ()
    # The environment is new.
    created: bool = False

    @classmethod
    def since(cls, before: dict[str, str], environment: Environment, runs: list[Completed]) -> Self:
        now = distributions.versions(environment)
        return cls(
            environment,
            installed={name: v for name, v in now.items() if before.get(name) != v},
            removed={name: v for name, v in before.items() if name not in now},
            stdout="".join(run.stdout for run in runs),
            stderr="".join(run.stderr for run in runs),
        )

    @property
    def summary(self) -> str:
        name, lines = self.environment.name, []
        for verb, versions in (("Installed in", self.installed), ("Removed from", self.removed)):
            if pins := ", ".join(f"{package}=={version}" for package, version in versions.items()):
                lines.append(f"{verb} {name}: {pins}")
        return "\n".join(lines) or f"No version changed: {name} was already as asked."

    def noting(self, *notices: str) -> Self:
        return replace(self, notices=(*self.notices, *notices))
