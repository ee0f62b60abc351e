"""Notices about a project's tests, linter and formatter."""

from collections.abc import Sequence

from recoil.model.notices import notice_kind


@notice_kind
def pytest_missing() -> None: ...


@notice_kind
def black_missing() -> None: ...


@notice_kind
def settings_hidden(*, file: str, folder: str) -> None: ...


@notice_kind
def fixes_available() -> None: ...


@notice_kind
def nothing_formatted() -> None: ...


@notice_kind
def no_tests() -> None: ...


@notice_kind
def no_test_results(*, code: int) -> None: ...


@notice_kind
def command_ended(*, label: str, how: str) -> None: ...


@notice_kind
def tests_dotenv(*, given: Sequence[str], withheld: Sequence[str]) -> None: ...
