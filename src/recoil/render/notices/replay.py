"""The words for cells that run again."""

from collections.abc import Sequence
from itertools import groupby

from recoil.base.text import counted
from recoil.model.notices import replay as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording


def cell_ranges(numbers: Sequence[int]) -> str:
    """Cell numbers with their runs joined, as in "cells 3, 5-9"."""
    parts = []
    for _, group in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *others = (number for _, number in group)
        parts.append(f"{first}-{others[-1]}" if others else str(first))
    return f"{'cell' if len(numbers) == 1 else 'cells'} {', '.join(parts)}"


def _replace_call(session: str, cell: int, **arguments: str) -> str:
    return call_text("python", session=session, replace=cell, **arguments)


def _went_back(cell: int, failed: Sequence[int]) -> str:
    left_out = f" Left out {cell_ranges(failed)}, which had failed." if failed else ""
    return f"Went back to before cell {cell}; redo takes this replace back.{left_out}"


def _replayed(ran: kinds.Pairs, changed: kinds.Pairs | None, hidden: Sequence[int]) -> str:
    text = f"Ran {cell_ranges([old for old, _ in ran])} as {cell_ranges([new for _, new in ran])}."
    if changed is not None and len(ran) > 1:
        text += f" {counted(len(changed), 'other output')} changed."
    if hidden:
        text += f" The output action shows {cell_ranges(hidden)}, left out here."
    return text


def _changed_output(cell: int | None, was: int, is_empty: bool, has_pictures: bool) -> str:
    if is_empty and has_pictures:
        return f"Cell {cell} (was {was}) changed. It shows no text, so see the pictures."
    return f"Cell {cell} (was {was}) now shows{' no text.' if is_empty else ':'}"


def _stopped_at(session: str, cell: int, was: int, later: Sequence[int], can_go_on: bool) -> str:
    text = f"Stopped at cell {cell} (was {was})"
    if not later:
        return f"{text}, the last one."
    text += f"; not run: {cell_ranges(later)}."
    if can_go_on:
        text += f" To go on, mend it: {_replace_call(session, cell, code='...')}."
    return text


def _stopped_before(
    session: str, cell: int, obstacle: Sequence[str], can_run: bool, later: Sequence[int]
) -> str:
    text = (
        f"Stopped before cell {cell}, which had used {' and '.join(obstacle)}; "
        f"not run: {cell_ranges([cell, *later])}."
    )
    if can_run:
        text += f" To run it again and go on: {_replace_call(session, cell)}."
        return f"{text} To skip it: replace={later[0]}." if later else text
    then = f", then go on with {_replace_call(session, later[0])}" if later else ""
    return f"{text} Repeat that action{then}."


WORDING: Wording = {
    kinds.went_back: _went_back,
    kinds.replaying: "{done} of {total} cells have run again; the outcome of all comes at the end.",
    kinds.replayed: _replayed,
    kinds.changed_output: _changed_output,
    kinds.stopped_at: _stopped_at,
    kinds.stopped_before: _stopped_before,
}
