"""Choosing which old checkpoints to drop, so that the gaps between the others grow with age."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Candidate(NamedTuple):
    """A checkpoint in a line of them. One without a weight has to stay."""

    # The number of states before its own.
    depth: int
    weight: int | None


def least_useful_first(lines: Sequence[Sequence[Candidate]]) -> Iterator[tuple[int, int]]:
    """The line and place of each candidate with a weight, in the order in which to drop them.

    A line is oldest first, and ends with its present. A checkpoint is useful in so far as dropping
    it leaves a gap that is wide for its age, and cheap in so far as its weight is low.
    """
    places = [list(range(len(line))) for line in lines]

    def usefulness(number: int, index: int) -> float:
        line, left = lines[number], places[number]
        candidate, following = line[left[index]], line[left[min(index + 1, len(left) - 1)]]
        age = line[-1].depth - candidate.depth + 1
        # Without the oldest, nothing before the next one can be reached at all.
        gap = following.depth - line[left[index - 1]].depth if index else age
        return gap / age / max(candidate.weight or 0, 1)

    while choices := [
        (usefulness(number, index), number, index)
        for number, left in enumerate(places)
        for index, place in enumerate(left)
        if lines[number][place].weight is not None
    ]:
        _, number, index = min(choices)
        yield number, places[number].pop(index)
