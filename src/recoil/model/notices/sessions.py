"""Notices about actions on a session, by the agent or by the user."""

from collections.abc import Sequence

from recoil.model.notices import notice_kind


@notice_kind
def create_session() -> None: ...


@notice_kind
def env_set(*, names: Sequence[str]) -> None: ...


@notice_kind
def restarted(*, version: str, python: str) -> None: ...


@notice_kind
def replayed(*, cells: Sequence[tuple[int | None, str]]) -> None: ...


@notice_kind
def exported(*, count: int, path: str) -> None: ...


@notice_kind
def user_ran(*, session: str, cell: int | None, code: str) -> None: ...


@notice_kind
def user_reverted(*, said: str) -> None: ...


@notice_kind
def user_widened(*, said: str) -> None: ...


@notice_kind
def user_acted(*, session: str, action: str, said: Sequence[str]) -> None: ...
