"""Notices about saving and resuming variables."""

from collections.abc import Sequence

from recoil.model.notices import notice_kind


@notice_kind
def saved(*, name: str, count: int, size: int) -> None: ...


@notice_kind
def save_replaced(*, previous: str) -> None: ...


@notice_kind
def resumed(*, name: str, names: Sequence[str]) -> None: ...


@notice_kind
def name_in_save(*, name: str, save: str, session: str) -> None: ...
