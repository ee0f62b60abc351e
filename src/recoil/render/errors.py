"""Errors whose advice depends on the tools that their reader has."""

from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import Kind, Notice
from recoil.render.notices import word


class AdvisedError(RecoilError):
    """A RecoilError whose next step may name a tool.

    Such a step is kept as a notice, and becomes text when it is read, in the words of the toolset
    that reads it.
    """

    def __init__(self, code: ErrorCode, cause: str, advice: Notice | str) -> None:
        Exception.__init__(self, code, cause, advice)
        self.code = code
        self.cause = cause
        self.advice = advice

    @property
    def next_step(self) -> str:  # type: ignore[override]  # It is read-only here.
        return self.advice if isinstance(self.advice, str) else word(self.advice)


def advice_of(error: RecoilError, kind: Kind[...]) -> Notice | None:
    """The next step of `error`, if it is a notice of that kind."""
    advice = error.advice if isinstance(error, AdvisedError) else None
    return advice if isinstance(advice, Notice) and advice.is_a(kind) else None
