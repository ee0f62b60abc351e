"""Talking to the user: at a terminal, through a pipe, or not at all."""

import sys
from collections.abc import Callable
from typing import TypeVar

import click

from recoil.cli import terminal
from recoil.errors import ErrorCode, RecoilError

T = TypeVar("T")


class Dialog:
    """Prints messages and asks questions.

    With `unattended`, every question takes its default. In a `dry_run`, so does each question that
    comes after the input has ended.
    """

    def __init__(self, *, unattended: bool, dry_run: bool) -> None:
        self.unattended = unattended
        self.dry_run = dry_run
        self.failed = False

    def say(self, text: str = "", colour: str | None = None) -> None:
        for line in text.split("\n"):
            terminal.say(line, colour)

    def warn(self, text: str) -> None:
        for line in text.split("\n"):
            terminal.say(line, "yellow", err=True)

    def fail(self, text: str) -> None:
        """Report what could not be done. The rest goes on, and the exit status is 1."""
        self.failed = True
        self.warn(text)

    def ask(
        self, question: str, default: str, read: Callable[[str], T], *, needs_answer: bool = True
    ) -> T | None:
        """Ask until `read` accepts the answer, and return its result. None for an empty answer."""
        while answer := self._answer(f"{question} [{default}]: ", needs_answer):
            try:
                return read(answer)
            except RecoilError as error:
                # In a pipe, the next line is meant for the next question.
                if not sys.stdin.isatty():
                    raise
                self.warn(str(error))
        return None

    def confirm(self, question: str, *, default: bool, needs_answer: bool = True) -> bool:
        """Ask yes or no. Without `needs_answer`, input that has ended means the default."""
        answer = self.ask(
            question, "Y/n" if default else "y/N", _yes_or_no, needs_answer=needs_answer
        )
        return default if answer is None else answer

    def _answer(self, prompt: str, needs_answer: bool) -> str:
        if self.unattended:
            return ""
        try:
            answer = input(terminal.printable(prompt))
        except EOFError:
            click.echo()
            if needs_answer and not self.dry_run:
                raise RecoilError(
                    ErrorCode.INVALID_ARGUMENT,
                    "The input ended before the question was answered.",
                    "Run this at a terminal, or pass --yes to take the defaults.",
                ) from None
            self.unattended = True
            return ""
        if not sys.stdin.isatty():
            self.say(answer.strip())
        return answer.strip()


def _yes_or_no(answer: str) -> bool:
    if answer.lower() not in ("y", "yes", "n", "no"):
        cause = f"{answer!r} is neither yes nor no."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Answer y or n.")
    return answer.lower().startswith("y")
