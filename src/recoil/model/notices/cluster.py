"""Notices about the loss of a cluster's node."""

from recoil.model.notices import notice_kind


@notice_kind
def node_lost(*, node: str, session: str) -> None: ...


@notice_kind
def node_lost_cell(*, node: str, session: str, may_have_run: bool) -> None: ...


@notice_kind
def resume_elsewhere(*, session: str) -> None: ...


@notice_kind
def node_replaced(*, node: str) -> None: ...
