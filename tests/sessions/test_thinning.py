"""Which old checkpoints are dropped when they pass their budget."""

from itertools import islice, pairwise

from hypothesis import given
from hypothesis import strategies as st

from recoil.processes.checkpoint_memory import fair_share
from recoil.sessions.memory.thinning import Candidate, least_useful_first


def left_after(weights, count):
    line = [Candidate(depth, weight) for depth, weight in enumerate(weights)]
    dropped = {place for _, place in islice(least_useful_first([line]), count)}
    return [depth for depth in range(len(weights)) if depth not in dropped]


def test_gaps_grow_with_age_and_the_oldest_stays():
    left = left_after([1] * 192 + [None] * 9, 172)
    gaps = [later - earlier for earlier, later in pairwise(left)]
    assert left[0] == 0 and left[-9:] == list(range(192, 201))
    assert all(gap <= (200 - depth) / 3 + 1 for depth, gap in zip(left, gaps, strict=False))
    assert min(gaps[:5]) > max(gaps[-13:])


def test_a_large_checkpoint_goes_before_many_small_ones():
    assert 20 not in left_after([1] * 20 + [1000] + [1] * 20 + [None], 1)


@given(st.lists(st.none() | st.integers(0, 100), max_size=30))
def test_only_and_all_candidates_with_a_weight_can_go(weights):
    assert left_after(weights, len(weights)) == [n for n, w in enumerate(weights) if w is None]


@given(st.lists(st.integers(0, 50), max_size=8), st.integers(0, 200))
def test_a_fair_share_is_the_highest_that_fits(amounts, total):
    cap = fair_share(amounts, total)
    assert sum(min(each, cap) for each in amounts) <= total
    assert sum(amounts) <= total or sum(min(each, cap + 1) for each in amounts) > total
