from recoil.base.bounded import BoundedDict


def test_the_entry_that_was_set_longest_ago_is_evicted():
    recent = BoundedDict(2)
    for position, key in enumerate("abac"):
        recent[key] = position
    assert recent == {"a": 2, "c": 3}
