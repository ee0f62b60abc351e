"""Notices about changes to files, and about taking them back."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from recoil.model.notices import notice_kind


class Paths(TypedDict):
    """The first few paths of a list, and how many more there are."""

    names: list[str]
    more: int


@notice_kind
def files_changed(
    *,
    session: str | None,
    cell: int | None,
    ids: Sequence[str],
    paths: Mapping[str, Paths],
    not_kept: Paths,
    crashed: bool = ...,
) -> None: ...


@notice_kind
def files_listed(
    *,
    session: str | None,
    cell: int | None,
    is_revert: bool,
    time: float,
    path: str | None,
    offset: int,
    more: int,
) -> None: ...


@notice_kind
def net_change_listed(
    *,
    session: str,
    since: int | None,
    name: str | None,
    steps: int,
    path: str | None,
    offset: int,
    more: int,
) -> None: ...


@notice_kind
def files_reverted(
    *,
    restored: Paths,
    removed: Paths,
    left: Sequence[tuple[str, str, str]],
    all_left: int,
    project: str,
) -> None: ...


@notice_kind
def files_stay(*, paths: Paths, session: str | None, cell: int | None) -> None: ...


@notice_kind
def later_changes_stay(
    *, paths: Paths, session: str, since: int | None, name: str | None, only_cells: bool
) -> None: ...


@notice_kind
def files_forgotten() -> None: ...


@notice_kind
def files_evicted(*, paths: Paths) -> None: ...


@notice_kind
def files_unrecorded(*, reason: str, paths: Paths) -> None: ...


@notice_kind
def call_destroyed(
    *, step: str, deleted: Paths, overwritten: Paths, not_kept: Paths, command: str
) -> None: ...


@notice_kind
def files_left_out(*, paths: Paths) -> None: ...


# Only in event logs of version 0.1.
@notice_kind
def files_partial(*, reason: str) -> None: ...


@notice_kind
def files_missed() -> None: ...


@notice_kind
def files_maybe_missed(*, reason: str) -> None: ...


@notice_kind
def files_unclosed(*, seconds: float) -> None: ...


@notice_kind
def no_file_changes(*, session: str | None, cell: int | None) -> None: ...


@notice_kind
def no_net_change(*, session: str, since: int | None, name: str | None) -> None: ...
