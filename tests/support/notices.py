"""Asserting on what Recoil has said, without repeating its English."""

from recoil.model.notices import Kind
from recoil.render.notices import word


def tells(reply, notice):
    """Whether `reply` has `notice`, as in `tells(reply, cells.timeout(seconds=1))`.

    `reply` is a library result, a client's reply, or text. For a library result, `notice` may be
    just a kind, as in `tells(result, cells.timeout)`.
    """
    if isinstance(notice, Kind):
        return any(fact.is_a(notice) for fact in reply.facts)
    text = word(notice)
    assert text, f"{notice} has no words"
    return all(line in getattr(reply, "text", reply) for line in text.splitlines())
