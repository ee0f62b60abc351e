"""Notices about modules and packages that changed after they were imported."""

from collections.abc import Sequence

from recoil.model.notices import kernel_kind


@kernel_kind
def package_changed(*, name: str, loaded: str, now: str | None) -> None: ...


@kernel_kind
def stale_modules(*, modules: Sequence[str]) -> None: ...


@kernel_kind
def reloaded(
    *, modules: Sequence[str], recomputed: Sequence[str], limits: Sequence[str]
) -> None: ...


@kernel_kind
def reload_failed(*, error: str) -> None: ...
