"""Notices about what the sandbox blocked, and what to do about it."""

from recoil.model.notices import notice_kind


@notice_kind
def blocked(
    *, what: str, target: str, kind: str, value: str, command: str, project: str, offer: bool
) -> None: ...


@notice_kind
def blocked_temporary(*, what: str, target: str) -> None: ...


@notice_kind
def blocked_for_good(*, what: str, target: str) -> None: ...


@notice_kind
def blocked_new(*, what: str, target: str, value: str, command: str) -> None: ...


@notice_kind
def hidden_folder(*, path: str) -> None: ...


@notice_kind
def allowed_but_missing(*, path: str) -> None: ...


@notice_kind
def git_controls_closed() -> None: ...


@notice_kind
def foreign_program() -> None: ...


@notice_kind
def no_new_files(*, folder: str) -> None: ...


@notice_kind
def user_allowed(*, action: str) -> None: ...


@notice_kind
def user_refused(*, action: str) -> None: ...


@notice_kind
def private_file(*, path: str, real: str) -> None: ...


@notice_kind
def private_port(*, port: int, command: str) -> None: ...
