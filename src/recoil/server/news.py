"""What a reply tells its agent besides the outcome of the call."""

from recoil.core import RuntimeCore
from recoil.render.notices import word_all


def take_news(runtime: RuntimeCore, session: str | None = None) -> tuple[str, ...]:
    """The announcements for a reply about `session`, then any changes to the settings."""
    return (*word_all(runtime.take_announcements(session)), *runtime.take_settings_news())
