"""The format in which values cross between a host program and its session."""

import datetime as dt
import io
import json
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import PIL.Image
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recoil.kernel.protocol import values


def crossed(value):
    return values.from_text(values.to_text(value))


KEYS = st.none() | st.booleans() | st.integers() | st.text('aé\0"😀') | st.binary() | st.dates()
PLAIN = st.recursive(
    KEYS | st.floats() | st.complex_numbers() | st.datetimes() | st.timedeltas() | st.times(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=10,
)


@settings(max_examples=40)
@given(PLAIN)
def test_plain_data_crosses_as_it_is(value):
    assert repr(crossed(value)).replace(", fold=1", "") == repr(value).replace(", fold=1", "")


def test_other_standard_types_cross():
    summer = dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo"))
    value = [{1}, frozenset("a"), bytearray(b"x"), Decimal("1.10"), Fraction(1, 3), summer]
    value += [uuid.uuid4(), Path("a/é"), "\udce9", {"dict": [[], []]}]
    assert repr(crossed(value)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T[::2],
        np.array(5, ">i2"),
        np.empty((0, 3)),
        np.array(["a", "é雪"]),
        np.array(["2024-01-01", "NaT"], "M8[s]"),
        np.array([(1, [2.0, 3.0])], [("a", "i1"), ("b", "f4", 2)]),
        np.array([[None, "a"], [(1, 2), 2.5]], object),
        np.float32(1.5),
        np.str_(""),
    ],
    ids=repr,
)
def test_arrays_cross(array):
    back = crossed(array)
    assert (type(back), back.shape, repr(back)) == (type(array), array.shape, repr(array))


def test_frames_cross_with_their_types():
    days = pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo")
    frame = pd.DataFrame(
        {
            "int": [1, 2, 3],
            "text": ["a", None, "é"],
            "object": pd.Series(["a", "b", None], dtype=object),
            "mixed": [[1], 2.5, pd.Timestamp("2024-01-01 00:00:00.000000001")],
            "nullable": pd.array([2**60 + 1, None, 3], "Int64"),
            "category": pd.cut([1, 5, 9], 2),
            "zoned": days,
            "span": days - days[0],
            "period": pd.period_range("2024-01", periods=3, freq="M"),
            "arrow": pd.array([1.5, None, 2], "double[pyarrow]"),
        }
    )
    grouped = frame.groupby(["int", "text"], dropna=False).agg({"nullable": ["min", "max"]})
    twice = frame[["int", "int"]].set_axis(days)
    for each in (frame, frame[:0], frame[[]], pd.DataFrame(), grouped, twice):
        pd.testing.assert_frame_equal(crossed(each), each, check_exact=True)
    pd.testing.assert_series_equal(crossed(frame["zoned"]), frame["zoned"])
    frame.attrs["unit"] = "kg"
    assert crossed(frame).attrs == crossed(frame["int"]).attrs == {"unit": "kg"}
    table = pl.DataFrame({"a": [1, None], "b": [["x"], []]})
    assert crossed(table).equals(table) and crossed(table["b"]).equals(table["b"])


def test_what_cannot_cross_exactly_is_refused():
    deep = PIL.Image.new("I", (1, 1), 1 << 20)
    loop = []
    loop.append(loop)
    for value in (object(), [print], loop, np.ma.array([1], mask=True), bytes(9 << 20), deep):
        with pytest.raises(ValueError):
            values.to_text(value)


@pytest.mark.parametrize(
    "tree",
    [
        {"array": ["O", [1], False]},
        {"array": ["u1", [10**12], False]},
        {"bytes": [-1, False]},
        {"spelled": ["os", "x"]},
        {"spelled": ["fractions", "1e999999999"]},
        {"read": [1]},
        {},
    ],
    ids=str,
)
def test_bytes_that_are_no_value_are_refused(tree):
    text = json.dumps(tree).encode()
    with pytest.raises(ValueError):
        values.load(io.BytesIO(len(text).to_bytes(8, "big") + text + bytes(8)))
