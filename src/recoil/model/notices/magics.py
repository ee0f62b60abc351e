"""Notices about IPython's magics and shell lines."""

from recoil.model.notices import kernel_kind, notice_kind


@kernel_kind
def shell_failed(*, status: int) -> None: ...


@kernel_kind
def extension_ignored(*, name: str) -> None: ...


@kernel_kind
def bare_command(*, name: str) -> None: ...


@kernel_kind
def magic_alternative(*, name: str) -> None: ...


@notice_kind
def other_way_to_install() -> None: ...


@notice_kind
def upgrade_needs_version() -> None: ...
