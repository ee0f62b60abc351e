"""The report that `recoil doctor` prints, and its verdict."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from recoil.cli.terminal import say
from recoil.errors import RecoilError
from recoil.masking import Masker


@dataclass(frozen=True)
class Limit:
    """Something that Recoil cannot do on this machine, although code runs. All are sentences."""

    effect: str
    cause: str
    remedy: str


class DoctorReport:
    """Prints each result at once, and lists the warnings, limits and problems at the end.

    A problem keeps code from running. A warning is about a choice that the user made.
    """

    def __init__(self, *, to_share: bool) -> None:
        # A report for a bug tracker leaves out the settings, and the user's name in paths.
        self.to_share = to_share
        self.masker = Masker()
        self.masker.learn(os.environ)
        self.warnings: list[str] = []
        self.limits: list[Limit] = []
        self.problems: list[str] = []

    def heading(self, title: str) -> None:
        click.secho(f"\n{title}", bold=True)

    def line(self, text: str, colour: str | None = None) -> None:
        if self.to_share and (home := Path.home()) != home.parent:
            text = text.replace(f"{home}{os.sep}", f"~{os.sep}")
        say(f"  {self.masker.mask(text)}", colour)

    def self_test_step(self, promise: str, outcome: str, seconds: float, failure: str) -> None:
        self.line(f"{outcome:<8} {seconds:4.1f} s  {promise}")
        if failure:
            self.problems.append(f"{promise}: {failure}")

    @contextmanager
    def section(self, title: str) -> Iterator[None]:
        """Print a heading. An error in the block becomes a problem, and the report goes on."""
        self.heading(title)
        try:
            yield
        except RecoilError as error:
            self.line("Not working: see Problems, below.", "red")
            self.problems.append(str(error))

    def conclude(self) -> None:
        limits = [
            f"{limit.effect}\n  Cause: {limit.cause}\n  Remedy: {limit.remedy}"
            for limit in self.limits
        ]
        for title, entries, colour in (
            ("Warnings", self.warnings, "yellow"),
            ("Limits", limits, "yellow"),
            ("Problems", self.problems, "red"),
        ):
            if entries:
                self.heading(title)
            for line in "\n".join(dict.fromkeys(entries)).splitlines():
                self.line(line, colour)
        if self.problems:
            click.secho("\nRecoil does not work here until the problems above are fixed.", fg="red")
        elif self.limits:
            click.secho("\nRecoil runs code here, but with the limits above.", fg="yellow")
        else:
            click.secho("\nRecoil is ready.", fg="green")
