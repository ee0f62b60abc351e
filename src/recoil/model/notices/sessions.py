"""Notices about actions on a session, by the agent or by the user."""

from collections.abc import Mapping, Sequence
from typing import Any

from recoil.model.notices import notice_kind


@notice_kind
def create_session() -> None: ...


@notice_kind
def env_set(*, names: Sequence[str]) -> None: ...


@notice_kind
def restarted(*, version: str, python: str) -> None: ...


@notice_kind
def exported(*, count: int, path: str) -> None: ...


@notice_kind
def user_ran(*, session: str, cell: int | None, code: str) -> None: ...


@notice_kind
def user_reverted(*, said: str) -> None: ...


@notice_kind
def user_widened(*, said: str) -> None: ...


@notice_kind
def user_acted(*, session: str, action: str, said: Sequence[Mapping[str, Any]]) -> None:
    """`said` holds the notices of the action's result, each as its kind and fields."""


@notice_kind
def user_did_more(*, count: int) -> None: ...


@notice_kind
def session_created(*, session: str, version: str | None, python: str | None) -> None: ...


@notice_kind
def session_forked(*, session: str, parent: str, own_files: bool = ...) -> None: ...


@notice_kind
def session_closed(*, session: str) -> None: ...


@notice_kind
def no_sessions() -> None: ...


@notice_kind
def no_variables() -> None: ...


@notice_kind
def no_history() -> None: ...


@notice_kind
def more_items(*, action: str, session: str | None, offset: int, count: int) -> None: ...
