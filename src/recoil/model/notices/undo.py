"""Notices about undo, restore and named checkpoints."""

from recoil.model.notices import notice_kind


@notice_kind
def undone(*, steps: int, state: str, files: bool) -> None: ...


@notice_kind
def restored(*, name: str, state: str, files: bool) -> None: ...


@notice_kind
def lasting_calls(*, tally: str) -> None: ...


@notice_kind
def checkpoint_kept(*, name: str, state: str) -> None: ...


@notice_kind
def not_rolled_back() -> None: ...


@notice_kind
def redone(*, state: str) -> None: ...


@notice_kind
def no_redo(*, cause: str) -> None: ...


@notice_kind
def jobs_stopped(*, names: list[str]) -> None: ...
