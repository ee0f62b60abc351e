"""Notices about the calls that other notices name. A toolset with other tools words them anew."""

from recoil.model.notices import notice_kind


@notice_kind
def python_call(*, session: str, cell: int = ..., code: str = ..., stdin: str = ...) -> None: ...


@notice_kind
def install_call(*, package: str) -> None: ...


@notice_kind
def resume_call(*, name: str) -> None: ...


@notice_kind
def python_tool() -> None: ...
