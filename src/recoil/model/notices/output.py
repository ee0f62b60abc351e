"""Notices about output that was cut, dropped or could not be shown."""

from recoil.model.notices import kernel_kind, notice_kind


@notice_kind
def already_reported(*, session: str, cell: int, status: str) -> None: ...


@notice_kind
def output_cut(*, session: str | None, cell: int | None, offset: int, count: int) -> None: ...


@notice_kind
def more_output(*, session: str, cell: int, offset: int, count: int) -> None: ...


@notice_kind
def output_dropped(*, start: int, end: int) -> None: ...


@notice_kind
def quoted() -> None: ...


@notice_kind
def bad_image() -> None: ...


@notice_kind
def too_many_images(*, limit: int) -> None: ...


@notice_kind
def too_many_notices(*, limit: int) -> None: ...


@kernel_kind
def display_failed(*, method: str, error: str) -> None: ...


@kernel_kind
def not_an_image() -> None: ...


@kernel_kind
def image_needs_pillow() -> None: ...


@notice_kind
def image_set_aside(*, path: str) -> None: ...


@notice_kind
def image_left_out(*, cause: str) -> None: ...


@notice_kind
def reply_cut(*, count: int) -> None: ...
