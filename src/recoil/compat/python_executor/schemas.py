"""The arguments of the tools."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import BeforeValidator, Field

from recoil.compat.json_tools import CamelArguments
from recoil.environments.managed.store import NAME_RULE

# A comma belongs to a requirement inside its extras or a marker's quotes, and before an operator.
_REQUIREMENT = re.compile(r"""(?:\[[^\[\]]*\]|"[^"]*"|'[^']*'|,(?=\s*[<>=!~][^/])|[^,\n])+""")


def split_requirements(text: str) -> list[str]:
    return [piece for found in _REQUIREMENT.findall(text) if (piece := found.strip())]


def _or_text(split: Callable[[str], list[str]]) -> BeforeValidator:
    """A validator for a list that may also be given as text, which `split` divides."""
    return BeforeValidator(lambda value: split(value) if isinstance(value, str) else value)


class InVenv(CamelArguments):
    """Arguments that may name a venv."""

    venv_name: str = Field("", description="Omit for the default venv")


class RunArguments(InVenv):
    """What the tools that run a program have in common."""

    input_data: Annotated[
        list[Annotated[str, Field(coerce_numbers_to_str=True)]], _or_text(str.splitlines)
    ] = Field(default_factory=list, description="Lines of stdin")


class Code(RunArguments):
    """A program given as code, or as a script's path."""

    code: str | None = None
    script_path: str = Field("", description="A file to run, in place of code")


class File(RunArguments):
    """A program given as a file."""

    file_path: str


class RequirementsArguments(InVenv):
    """Packages to install or uninstall."""

    packages: Annotated[list[str], _or_text(split_requirements)] = Field(
        min_length=1, description="As in pandas>=2. Comma-separated text also works"
    )


class Analyze(InVenv):
    """Code to analyse, and which checks to run."""

    code: str
    enable_security: bool = True
    enable_style: bool = True
    enable_complexity: bool = True


class Named(CamelArguments):
    """Arguments that must name a venv."""

    venv_name: str = Field(description=NAME_RULE)


class Create(Named):
    """A new venv's name, description and Python version."""

    description: str = ""
    python_version: str = Field("", description="Such as 3.12", coerce_numbers_to_str=True)


class Delete(Named):
    """The venv to delete, and the confirmation."""

    confirm: bool = Field(False, description="Needed to delete the default venv")


class DescribeArguments(Named):
    """A venv's new description."""

    description: str
