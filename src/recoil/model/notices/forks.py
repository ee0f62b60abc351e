"""Notices about the files of forks."""

from collections.abc import Sequence

from recoil.model.notices import notice_kind
from recoil.model.notices.files import Paths


@notice_kind
def fork_cannot_have_files(*, why: str) -> None: ...


@notice_kind
def fork_without_own_files() -> None: ...


@notice_kind
def written_in_fork(*, session: str) -> None: ...


@notice_kind
def installed_from_fork() -> None: ...


@notice_kind
def relatives_wrote(*, paths: Sequence[str], other: str) -> None: ...


@notice_kind
def fork_files_kept(*, name: str, count: int, days: float) -> None: ...


@notice_kind
def fork_files_dropped(*, name: str, count: int) -> None: ...


@notice_kind
def fork_unchanged(*, name: str) -> None: ...


@notice_kind
def fork_changes(*, name: str, path: str | None, offset: int, more: int) -> None: ...


@notice_kind
def adopted(
    *,
    name: str,
    with_memory: bool,
    written: Paths,
    removed: Paths,
    left: Sequence[tuple[str, str]],
    all_left: int,
) -> None:
    """`left` has the first paths that were not taken, each with its reason."""


@notice_kind
def cells_displaced(*, cells: Sequence[int]) -> None:
    """The session ran `cells` after the fork was made, so the adopted memory lacks their work."""


@notice_kind
def adoption_conflicts(*, left: Sequence[tuple[str, str]], all_left: int) -> None: ...


@notice_kind
def adopt_by_path(*, name: str, has_others: bool) -> None: ...


@notice_kind
def fork_sees_change(*, name: str, path: str, reason: str) -> None: ...


@notice_kind
def inherited_changes_stay() -> None: ...
