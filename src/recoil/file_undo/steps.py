"""Whose changes to files a step's are."""

import secrets
from dataclasses import dataclass, field


@dataclass
class StepOwner:
    """A session, as the owner of steps: its cells, jobs, `files` calls and reverts.

    `id` tells the session from earlier ones of the same name.
    """

    session: str
    id: str = field(default_factory=lambda: secrets.token_hex(8))
