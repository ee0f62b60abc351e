"""What to do about a traceback, where Recoil knows better than the error says."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import RecoilError
from recoil.output.transcript import Transcript
from recoil.sessions.services import Services

_EXAMINED_CHARS = 8000
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)'?\s*\Z")


async def advise(
    services: Services,
    prepared: ResolvedEnvironment,
    transcript: Transcript,
    code: str,
    destination: str = "",
    find_again: Callable[[], Awaitable[ResolvedEnvironment]] | None = None,
) -> None:
    """`destination` is where a failed connection was going, which socket errors do not say.

    `find_again` gives the environment that a restart would use.
    """
    transcript.finish()
    text = transcript.tail(_EXAMINED_CHARS)
    if missing := _MISSING_MODULE.search(text):
        from recoil.environments.installed.missing_imports import missing_import_advice

        advice = missing_import_advice(missing[1], prepared.environment)
        with suppress(RecoilError):
            now = (await find_again() if find_again else prepared).environment
            if advice and now.prefix != prepared.environment.prefix:
                advice = (
                    f"This session runs in {prepared.environment.name}, and the project now uses "
                    f'{now.name}. session(action="restart") moves it there.'
                )
    else:
        advice = services.access.explain(f"{text}\n{destination}", prepared.launch.cwd, code=code)
    if advice:
        transcript.notice(advice)
