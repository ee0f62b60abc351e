"""Notices about reading, writing and listing the project's files."""

from recoil.model.notices import notice_kind


@notice_kind
def kept_crlf() -> None: ...


@notice_kind
def replaced_file() -> None: ...


@notice_kind
def list_project() -> None: ...


@notice_kind
def list_folder() -> None: ...


@notice_kind
def read_parent() -> None: ...


@notice_kind
def keep_secret() -> None: ...


@notice_kind
def edit_beside_secret() -> None: ...


@notice_kind
def write_bytes() -> None: ...


@notice_kind
def open_in_python() -> None: ...


@notice_kind
def not_utf8() -> None: ...


@notice_kind
def scale_image() -> None: ...


@notice_kind
def file_empty() -> None: ...


@notice_kind
def folder_empty() -> None: ...


@notice_kind
def past_last_entry(*, total: int) -> None: ...


@notice_kind
def more_bytes(*, path: str, offset: int, total: int) -> None: ...


@notice_kind
def more_entries(*, path: str, offset: int, total: int) -> None: ...
