"""The words for crashes, and checkpoints that are missing or hold less than everything."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from recoil.base.text import shorten_list
from recoil.model.notices import checkpoints as kinds
from recoil.render.notices import Wording, quote_free_text

_NAMED_THREADS = 5
_LOSSES_WITH_REASONS = 10


def _recovered_empty(has_checkpoints: bool) -> str:
    reason = "no checkpoint could be woken" if has_checkpoints else "checkpoints are off"
    return f"The session starts empty, since {reason}. Run what you need again."


def _contained(text: str) -> str:
    """Quote a name or an exception's message that could break out of its brackets or its line."""
    is_contained = text.isprintable() and "`" not in text and ")" not in text
    return text if is_contained else quote_free_text(text)


def _losses(opening: str, lost: Sequence[Sequence[str] | str]) -> str:
    """List what was lost: a variable's name and the reason, or a description of another thing."""
    # Among many, names matter more than reasons.
    variable = "`{}` ({})" if len(lost) <= _LOSSES_WITH_REASONS else "{}"
    listed = (
        each if isinstance(each, str) else variable.format(*map(_contained, each)) for each in lost
    )
    return f"{opening}: {', '.join(listed)}."


def _threads(sentence: str, names: Sequence[str]) -> str:
    listed = shorten_list(map(repr, names), _NAMED_THREADS)
    return f"{sentence}: {listed}."


def _processes_ended(commands: Sequence[str]) -> str:
    listed = (
        (f"`{command}`" if command else "a fork of the interpreter") + (f" ({n} times)" * (n > 1))
        for command, n in Counter(commands).items()
    )
    return f"Ended these processes, so start them again if needed: {', '.join(listed)}."


WORDING: Wording = {
    kinds.crashed: "During cell {cell}, the interpreter {cause}.",
    kinds.ended_between_cells: "Since the last call, the interpreter {cause}.",
    kinds.recovered: "The session is restored: its memory is as it was {state}.",
    kinds.recovered_empty: _recovered_empty,
    kinds.cells_lost: lambda cells: (
        f"No checkpoint could be taken after cell {', '.join(map(str, cells))}: run that again."
    ),
    kinds.checkpoint_dropped: "Checkpoint {name!r} was dropped to stay within the memory limit.",
    kinds.redo_dropped: (
        "The state that `redo` would return to was dropped to stay within the memory limit."
    ),
    kinds.sandbox_changed: (
        "The settings changed, so the session moved to a new sandbox with its variables. Modules "
        "were imported anew, so their state and settings are reset."
    ),
    kinds.no_checkpoint: (
        "A checkpoint was skipped: {why}. While that lasts, a crash loses the cells since the last "
        "one."
    ),
    kinds.checkpoints_pickle: (
        "A library has threads, and {why}. So an undo, a fork or a crash keeps only the variables "
        "that can be pickled."
    ),
    kinds.checkpoints_lose_threads: (
        "An undo, a fork or a crash will lose the threads, since {why}."
    ),
    kinds.transplanted: (
        "A library's native threads could not be copied, so the variables moved into a fresh "
        "interpreter. Settings made inside modules are back to their defaults."
    ),
    kinds.crashed_on_waking: "The checkpoint {state} crashed on waking, and was dropped.",
    kinds.shares_memory: (
        "Shared memory, such as multiprocessing's arrays or an anonymous mmap, is not copied and "
        "does not go back."
    ),
    kinds.threads_run_twice: partial(
        _threads, "Background threads now run in both sessions, so their effects happen twice"
    ),
    kinds.threads_went_back: partial(
        _threads, "Background work went back too, and repeats whatever it had done since"
    ),
    kinds.timer_cancelled: "The timer that sent that signal is cancelled.",
    kinds.processes_ended: _processes_ended,
    kinds.did_not_survive: partial(_losses, "Did not survive, so make again if needed"),
    kinds.not_saved: partial(_losses, "Not saved"),
    kinds.not_loaded: partial(_losses, "Not loaded"),
    kinds.files_unfinished: lambda paths: (
        f"The undone cells never closed {', '.join(paths)}, which may be unreadable: "
        "that format is complete only once closed."
    ),
}
