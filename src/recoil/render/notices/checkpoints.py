"""The words for checkpoints that are missing, or that hold less than everything."""

from collections.abc import Sequence
from functools import partial

from recoil.render.notices import Wording

_NAMED_THREADS = 5
_LOSSES_WITH_REASONS = 10


def _losses(opening: str, lost: Sequence[Sequence[str] | str]) -> str:
    """Each is a variable's name and the reason, or words for what is no variable."""
    # Among many, names matter more than reasons.
    variable = "`{}` ({})" if len(lost) <= _LOSSES_WITH_REASONS else "{}"
    listed = (each if isinstance(each, str) else variable.format(*each) for each in lost)
    return f"{opening}: {', '.join(listed)}."


def _threads_run_twice(names: Sequence[str]) -> str:
    listed = ", ".join(map(repr, names[:_NAMED_THREADS]))
    if len(names) > _NAMED_THREADS:
        listed += f" and {len(names) - _NAMED_THREADS} more"
    return f"Background threads now run in both sessions, so their effects happen twice: {listed}."


WORDING: Wording = {
    "no_checkpoint": "A checkpoint was skipped: {why}. "
    "While that lasts, a crash loses the cells since the last one.",
    "checkpoints_pickle": "A library has threads, and {why}. "
    "So an undo, a fork or a crash keeps only the variables that can be pickled.",
    "checkpoints_lose_threads": "An undo, a fork or a crash will lose the threads, since {why}.",
    "transplanted": "A library's native threads could not be copied, so the variables moved into a "
    "fresh interpreter. Settings made inside modules are back to their defaults.",
    "crashed_on_waking": "The checkpoint {state} crashed on waking, and was dropped.",
    "shares_memory": "Shared memory, such as multiprocessing's arrays or an anonymous mmap, "
    "is not copied and does not go back.",
    "threads_run_twice": _threads_run_twice,
    "did_not_survive": partial(_losses, "Did not survive, so make again if needed"),
    "not_saved": partial(_losses, "Not saved"),
    "not_loaded": partial(_losses, "Not loaded"),
}
