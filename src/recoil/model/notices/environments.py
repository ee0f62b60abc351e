"""Notices about environments, their packages and .env files."""

from collections.abc import Sequence

from recoil.model.notices import notice_kind


@notice_kind
def needs_sync(*, file: str, project: str = ...) -> None: ...


@notice_kind
def environment_created(*, prefix: str) -> None: ...


@notice_kind
def session_elsewhere(*, prefix: str) -> None: ...


@notice_kind
def environment_moved(*, old: str, new: str) -> None: ...


@notice_kind
def missing_import(*, module: str, environment: str, package: str, known: bool) -> None: ...


@notice_kind
def editable_hidden(*, folder: str) -> None: ...


@notice_kind
def manifest_unread(*, cause: str, next_step: str) -> None: ...


@notice_kind
def activation_failed(*, name: str, printed: str) -> None: ...


@notice_kind
def dotenv_unread(*, cause: str, next_step: str) -> None: ...


@notice_kind
def dotenv_layered(*, files: Sequence[str]) -> None: ...


@notice_kind
def dotenv_edited(*, names: Sequence[str]) -> None: ...


@notice_kind
def variables_absent(*, names: Sequence[str]) -> None: ...


@notice_kind
def dotenv_too_long(*, kibibytes: int) -> None: ...


@notice_kind
def dotenv_skipped(*, lines: Sequence[int]) -> None: ...


@notice_kind
def other_uv(*, required: str, used: str) -> None: ...


@notice_kind
def not_removed(*, names: Sequence[str]) -> None: ...


@notice_kind
def not_in_conda(*, names: Sequence[str]) -> None: ...


@notice_kind
def manifest_saved(*, files: Sequence[str]) -> None: ...


@notice_kind
def manifest_unchanged(*, file: str) -> None: ...


@notice_kind
def environment_file_unchanged(*, file: str) -> None: ...


@notice_kind
def saved_without_hashes() -> None: ...


@notice_kind
def lock_outdated(*, file: str, cause: str, next_step: str) -> None: ...


@notice_kind
def choose_environment(*, advice: str | None, known: Sequence[str]) -> None: ...


@notice_kind
def create_environment() -> None: ...


@notice_kind
def create_to_install() -> None: ...


@notice_kind
def create_own_environment() -> None: ...


@notice_kind
def start_manifest() -> None: ...
