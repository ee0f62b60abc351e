"""Errors whose advice depends on the tools that their reader has."""

from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import Kind, Notice
from recoil.render.notices import word


class AdvisedError(RecoilError):
    """A RecoilError whose next step may name a tool.

    The next step is kept as notices, which become text when it is read, in the words of the
    toolset that reads it.
    """

    def __init__(self, code: ErrorCode, cause: str, *advice: Notice | str) -> None:
        Exception.__init__(self, code, cause, *advice)
        self.code = code
        self.cause = cause
        self.advice = advice

    @property
    def next_step(self) -> str:  # type: ignore[override]  # It is read-only here.
        texts = (part if isinstance(part, str) else word(part) for part in self.advice)
        return " ".join(filter(None, texts))


def advice_of(error: RecoilError, kind: Kind[...]) -> Notice | None:
    """The notice of that kind in the next step of `error`, if there is one."""
    advice = error.advice if isinstance(error, AdvisedError) else ()
    return next((part for part in advice if isinstance(part, Notice) and part.is_a(kind)), None)
