"""Notices about running cells and jobs."""

from collections.abc import Sequence

from recoil.model.notices import kernel_kind, notice_kind


@notice_kind
def error(*, cause: str, next_step: str) -> None: ...


@notice_kind
def wait_or_interrupt(*, session: str) -> None: ...


@notice_kind
def waits_for_input(*, session: str, cell: int) -> None: ...


@notice_kind
def unfinished(*, session: str, cell: int, started: bool, deadline: float | None) -> None: ...


@notice_kind
def behind(*, cell: int, at_prompt: bool) -> None: ...


@notice_kind
def timeout(*, seconds: float) -> None: ...


@notice_kind
def tool_calls(*, tally: str) -> None: ...


@notice_kind
def interrupted() -> None: ...


@notice_kind
def never_started(*, cell: int) -> None: ...


@notice_kind
def dequeued(*, cells: Sequence[int]) -> None: ...


@notice_kind
def nothing_running(*, cell: int | None) -> None: ...


@notice_kind
def nothing_ran() -> None: ...


@notice_kind
def closed_meanwhile() -> None: ...


@notice_kind
def script_ended(*, how: str) -> None: ...


@kernel_kind
def no_file_variable() -> None: ...


@kernel_kind
def flush_failed(*, name: str, reason: str) -> None: ...


@notice_kind
def call_cancelled(*, cell: int) -> None: ...


@notice_kind
def job_cancelled(*, job: str) -> None: ...
