"""What to do about a traceback, where Recoil knows better than the error says."""

import re

from recoil.environments.launches import Prepared
from recoil.output.transcript import Transcript
from recoil.sessions.services import Services

_EXAMINED_CHARS = 8000
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)'?\s*\Z")


def advise(
    services: Services, prepared: Prepared, transcript: Transcript, code: str, destination: str = ""
) -> None:
    """`destination` is where a failed connection was going, which socket errors do not say."""
    transcript.finish()
    text = transcript.tail(_EXAMINED_CHARS)
    if missing := _MISSING_MODULE.search(text):
        from recoil.environments.imports import missing_import_advice

        advice = missing_import_advice(missing[1], prepared.environment)
    else:
        advice = services.access.explain(f"{text}\n{destination}", prepared.launch.cwd, code=code)
    if advice:
        transcript.notice(advice)
