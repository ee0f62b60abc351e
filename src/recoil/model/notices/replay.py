"""Notices about cells that run again."""

from collections.abc import Sequence

from recoil.model.notices import notice_kind

# The number of an earlier cell, and that of the cell which ran in its place.
Pairs = Sequence[tuple[int, int]]


@notice_kind
def went_back(*, cell: int, failed: Sequence[int]) -> None: ...


@notice_kind
def replaying(*, done: int, total: int) -> None: ...


@notice_kind
def replayed(*, ran: Pairs, changed: Pairs | None, hidden: Sequence[int]) -> None: ...


@notice_kind
def changed_output(*, cell: int | None, was: int, is_empty: bool, has_pictures: bool) -> None: ...


@notice_kind
def stopped_at(
    *, session: str, cell: int, was: int, later: Sequence[int], can_go_on: bool
) -> None: ...


@notice_kind
def stopped_before(
    *, session: str, cell: int, obstacle: Sequence[str], can_run: bool, later: Sequence[int]
) -> None: ...
