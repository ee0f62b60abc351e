"""Notices about sessions that outlive their client."""

from collections.abc import Mapping, Sequence
from typing import Any

from recoil.model.notices import notice_kind


@notice_kind
def kept_continued(*, sessions: Sequence[str], went_on: Mapping[str, int], shell: bool) -> None: ...


@notice_kind
def kept_save(
    *,
    session: str,
    name: str = ...,
    days: int = ...,
    remarks: Sequence[str] = ...,
    failure: str = ...,
) -> None: ...


@notice_kind
def kept_ended(*, reason: str, saves: Mapping[str, Mapping[str, Any]]) -> None: ...


@notice_kind
def kept_lost(*, sessions: Sequence[str]) -> None: ...
