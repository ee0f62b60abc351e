"""Notices about crashes, and checkpoints that are missing or hold less than everything."""

from collections.abc import Sequence

from recoil.model.notices import kernel_kind, notice_kind


@notice_kind
def crashed(*, cell: int, cause: str) -> None: ...


@notice_kind
def ended_between_cells(*, cause: str) -> None: ...


@notice_kind
def recovered(*, state: str) -> None: ...


@notice_kind
def recovered_empty(*, has_checkpoints: bool) -> None: ...


@notice_kind
def cells_lost(*, cells: Sequence[int]) -> None: ...


@notice_kind
def checkpoint_dropped(*, name: str) -> None: ...


@notice_kind
def redo_dropped() -> None: ...


@notice_kind
def sandbox_changed() -> None: ...


@notice_kind
def no_checkpoint(*, why: str) -> None: ...


@notice_kind
def checkpoints_pickle(*, why: str) -> None: ...


@notice_kind
def checkpoints_lose_threads(*, why: str) -> None: ...


@notice_kind
def transplanted() -> None: ...


@notice_kind
def crashed_on_waking(*, state: str) -> None: ...


@notice_kind
def shares_memory() -> None: ...


@notice_kind
def threads_run_twice(*, names: Sequence[str]) -> None: ...


@notice_kind
def threads_went_back(*, names: Sequence[str]) -> None: ...


@notice_kind
def timer_cancelled() -> None: ...


@notice_kind
def processes_ended(*, commands: Sequence[str]) -> None: ...


@notice_kind
def did_not_survive(*, lost: Sequence[Sequence[str] | str]) -> None: ...


@notice_kind
def not_saved(*, lost: Sequence[Sequence[str] | str]) -> None: ...


@notice_kind
def not_loaded(*, lost: Sequence[Sequence[str] | str]) -> None: ...


@kernel_kind
def files_unfinished(*, paths: Sequence[str]) -> None: ...
