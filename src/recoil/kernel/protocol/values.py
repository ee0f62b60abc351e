"""Values between a host program and its session: a tree of JSON, then raw buffers.

Each side builds only the types that are listed here, so unlike a pickle, a value runs no code.
"""

from __future__ import annotations

import binascii
import datetime
import io
import json
import sys
from typing import Any

# Of a value that travels inside a message. `set` and `get` use a file, and have no limit.
MAX_INLINE_BYTES = 8 << 20
_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# By module and class: the types that their text describes in full.
_SPELLED = {"decimal": "Decimal", "fractions": "Fraction", "uuid": "UUID", "pathlib": "Path"}
_PLAIN_ARRAYS = ("ndarray", "memmap", "recarray", "matrix")
_LENGTH_BYTES = 8


def dump(value: Any, limit: float = float("inf")) -> list[Any]:
    """Encode `value` as chunks of bytes, some of them views of it. ValueError if it cannot be."""
    encoder = _Encoder(limit)
    try:
        tree = json.dumps(encoder.encode(value), separators=(",", ":")).encode()
    except RecursionError:
        raise ValueError("it contains itself, or is nested too deeply") from None
    encoder.spend(len(tree) - encoder.items)
    return [len(tree).to_bytes(_LENGTH_BYTES, "big"), tree, *encoder.buffers]


def load(file: Any) -> Any:
    """Decode a value. ValueError if `file` holds none, or it needs a library that is missing."""
    try:
        decoder = _Decoder(file)
        length = int.from_bytes(decoder.read(_LENGTH_BYTES), "big")
        return decoder.decode(json.loads(decoder.read(length)))
    except ImportError as error:
        raise ValueError(f"{error.name} is not installed on the receiving side") from None
    except Exception as error:
        raise ValueError(f"it could not be rebuilt ({type(error).__name__}: {error})") from None


def to_text(value: Any) -> str:
    return binascii.b2a_base64(b"".join(dump(value, MAX_INLINE_BYTES)), newline=False).decode()


def from_text(text: str) -> Any:
    return load(io.BytesIO(binascii.a2b_base64(text)))


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class _Encoder:
    """Builds the JSON tree: a scalar or a list as itself, anything else as `{kind: parts}`."""

    def __init__(self, limit: float) -> None:
        self.buffers: list[Any] = []
        self.items = 0
        self._limit = self._room = limit

    def spend(self, size: int) -> None:
        self._require(size)
        self._room -= size

    def _require(self, size: int) -> None:
        """Give up on a large value before work is spent on it."""
        if size > self._room:
            raise ValueError(f"it takes more than {self._limit:,.0f} bytes")

    def encode(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        if isinstance(value, list):
            return self._each(value)
        kind, *parts = self._from_library(value) or self._from_python(value)
        return {kind: parts}

    def _each(self, values: Any) -> list[Any]:
        self.items += len(values)
        self.spend(len(values))
        is_flat = set(map(type, values)).issubset(_SCALARS)
        return list(values) if is_flat else [self.encode(value) for value in values]

    def _buffer(self, data: Any) -> int:
        self.spend(len(data))
        self.buffers.append(data)
        return len(data)

    def _from_python(self, value: Any) -> list[Any]:
        if isinstance(value, dict):
            return ["dict", self._each(value), self._each(value.values())]
        for name, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return ["collection", name, self._each(value)]
        if isinstance(value, (bytes, bytearray)):
            return ["bytes", self._buffer(value), isinstance(value, bytearray)]
        if isinstance(value, (str, int, float)):  # JSON writes a subclass as its base.
            return ["same", value]
        if isinstance(value, complex):
            return ["complex", value.real, value.imag]
        if isinstance(value, datetime.timedelta):
            return ["timedelta", value.days, value.seconds, value.microseconds]
        if isinstance(value, (datetime.date, datetime.time)):
            name = next(n for n in ("datetime", "date", "time") if _is(value, "datetime", n))
            zone = getattr(getattr(value, "tzinfo", None), "key", None)
            return ["moment", name, value.isoformat(), zone]
        for module, name in _SPELLED.items():
            if _is(value, module, name):
                return ["spelled", module, str(value)]
        raise ValueError(f"a {type(value).__name__} is not plain data, an array or a frame")

    def _from_library(self, value: Any) -> list[Any] | None:
        if _is(value, "numpy", "ndarray") or _is(value, "numpy", "generic"):
            return self._from_numpy(value, sys.modules["numpy"])
        if type(value).__module__.startswith("pandas"):
            return self._from_pandas(value, sys.modules["pandas"])
        file = io.BytesIO()
        if _is(value, "polars", "DataFrame") or _is(value, "polars", "Series"):
            is_series = _is(value, "polars", "Series")
            frame = value.to_frame() if is_series else value
            self._require(frame.estimated_size())
            if "Object" in str(frame.dtypes):
                raise ValueError("a polars column of objects is not plain data")
            frame.write_ipc(file)
            return ["polars", self._buffer(file.getvalue()), is_series]
        if _is(value, "PIL.Image", "Image"):
            self._require(value.width * value.height)
            if value.mode == "I":  # Pillow would cut each number down to 16 bits.
                raise ValueError("a PNG cannot hold an image of 32-bit numbers")
            value.save(file, "PNG")
            return ["picture", self._buffer(file.getvalue())]
        return None

    def _from_numpy(self, value: Any, numpy: Any) -> list[Any]:
        if _is(value, "numpy", "ndarray") and type(value).__name__ not in _PLAIN_ARRAYS:
            raise ValueError(f"a {type(value).__name__} has more than numbers")
        array = numpy.asarray(value)
        self._require(array.nbytes)
        if array.dtype == object:
            return ["objects", array.shape, self._each(list(array.flat))]
        if array.dtype.hasobject:
            raise ValueError(f"an array of {array.dtype} is not plain data")
        self.spend(array.nbytes)
        self.buffers.append(numpy.ascontiguousarray(array).reshape(-1).view("u1"))
        dtype = __import__("numpy.lib.format").lib.format.dtype_to_descr(array.dtype)
        return ["array", self.encode(dtype), array.shape, isinstance(value, numpy.generic)]

    def _from_pandas(self, value: Any, pandas: Any) -> list[Any] | None:
        if isinstance(value, pandas.DataFrame):
            self._require(value.memory_usage().sum())
            parts = ["frame", value.index, value.columns, [_array(c) for _, c in value.items()]]
        elif isinstance(value, pandas.Series):
            parts = ["series", _array(value), value.index, value.name]
        elif isinstance(value, pandas.RangeIndex):
            parts = ["range_index", value.start, value.stop, value.step, value.name]
        elif isinstance(value, pandas.MultiIndex):
            parts = ["multi_index", list(value.levels), list(value.codes), list(value.names)]
        elif isinstance(value, pandas.Index):
            parts = ["index", _array(value), value.name, getattr(value, "freqstr", None)]
        elif isinstance(value, pandas.Categorical):
            parts = ["categorical", value.codes, value.categories, value.ordered]
        elif isinstance(value, pandas.api.extensions.ExtensionArray):
            self._require(value.nbytes)
            parts = ["extension", list(value), _dtype_name(value.dtype, pandas)]
        else:
            parts = _pandas_scalar(value, pandas)
        if isinstance(value, (pandas.DataFrame, pandas.Series)):
            parts.append(value.attrs)
        return [parts[0], *map(self.encode, parts[1:])] if parts else None


def _array(column: Any) -> Any:
    return column.to_numpy() if _is(column.dtype, "numpy", "dtype") else column.array


def _dtype_name(dtype: Any, pandas: Any) -> str:
    try:
        if pandas.api.types.pandas_dtype(str(dtype)) == dtype or str(dtype) == "string":
            return str(dtype)
    except (TypeError, NotImplementedError):
        pass
    raise ValueError(f"a column of {dtype} is not plain data")


def _pandas_scalar(value: Any, pandas: Any) -> list[Any]:
    if value is pandas.NA or value is pandas.NaT:
        return ["missing", value is pandas.NaT]
    if isinstance(value, pandas.Timestamp):
        return ["timestamp", value.asm8, value.tz and str(value.tz)]
    if isinstance(value, pandas.Timedelta):
        return ["span", value.asm8]
    if isinstance(value, pandas.Period):
        return ["period", str(value), value.freqstr]
    if isinstance(value, pandas.Interval):
        return ["interval", value.left, value.right, value.closed]
    return []


class _Decoder:
    """`make_KIND` builds a value from its parts. Buffers are read in the order of the tree."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._left = file.seek(0, io.SEEK_END)
        file.seek(0)

    def read(self, size: int) -> bytes:
        return self._file.read(self._claim(size))  # type: ignore[no-any-return]

    def _claim(self, size: int) -> int:
        if not 0 <= size <= self._left:
            raise ValueError("it is cut short")
        self._left -= size
        return size

    def decode(self, node: Any) -> Any:
        if type(node) is list:
            is_flat = set(map(type, node)).issubset(_SCALARS)
            return node if is_flat else [self.decode(each) for each in node]
        if type(node) is not dict:
            return node
        ((kind, parts),) = node.items()
        parts = self.decode(parts)
        if kind in _FROM_PARTS:
            return _FROM_PARTS[kind](*parts)
        if kind in _FROM_PANDAS_PARTS:
            return _FROM_PANDAS_PARTS[kind](__import__("pandas"), *parts)
        return getattr(self, f"make_{kind}")(*parts)

    def make_bytes(self, size: int, is_mutable: bool) -> Any:
        return bytearray(self.read(size)) if is_mutable else self.read(size)

    def make_array(self, description: Any, shape: list[int], is_scalar: bool) -> Any:
        numpy = __import__("numpy.lib.format")
        dtype = numpy.lib.format.descr_to_dtype(description)
        if dtype.hasobject:
            raise ValueError("raw bytes cannot be objects")
        size = self._claim(__import__("math").prod(map(int, shape)) * dtype.itemsize)
        array = numpy.empty(shape, dtype)
        if size and self._file.readinto(array.reshape(-1).view("u1")) != size:
            raise ValueError("it is cut short")
        return array[()] if is_scalar else array

    def make_polars(self, size: int, is_series: bool) -> Any:
        frame = __import__("polars").read_ipc(io.BytesIO(self.read(size)))
        return frame.to_series() if is_series else frame

    def make_picture(self, size: int) -> Any:
        return __import__("PIL.Image").Image.open(io.BytesIO(self.read(size)), formats=["PNG"])


def _make_moment(name: str, text: str, zone: str | None) -> Any:
    kinds: Any = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
    moment = kinds[name].fromisoformat(text)
    return moment.astimezone(__import__("zoneinfo").ZoneInfo(zone)) if zone else moment


def _make_spelled(module: str, text: str) -> Any:
    name = _SPELLED[module]
    if name == "Fraction" and "e" in text.lower():  # An exponent could take hours to work out.
        raise ValueError("that is not how a fraction is written")
    return getattr(__import__(module), name)(text)


def _make_frame(pandas: Any, index: Any, labels: Any, columns: list[Any], attrs: Any) -> Any:
    series = (pandas.Series(column, dtype=column.dtype, copy=False) for column in columns)
    frame = pandas.DataFrame(dict(enumerate(series)), None if columns else index)
    frame.index, frame.columns, frame.attrs = index, labels, attrs
    return frame


def _make_series(pandas: Any, array: Any, index: Any, name: Any, attrs: Any) -> Any:
    series = pandas.Series(array, index, array.dtype, name)
    series.attrs = attrs
    return series


def _make_index(pandas: Any, array: Any, name: Any, frequency: str | None) -> Any:
    index = pandas.Index(array, array.dtype, name=name, tupleize_cols=False)
    if frequency and array.dtype.kind in "mM":
        index.freq = frequency
    return index


def _make_extension(pandas: Any, items: list[Any], dtype: str) -> Any:
    if _is(pandas.api.types.pandas_dtype(dtype), "numpy", "dtype"):
        # Before version 3, "str" would turn a missing value into the text "nan".
        return pandas.Series(items, dtype=object).to_numpy()
    return pandas.array(items, dtype)


def _make_timestamp(pandas: Any, instant: Any, zone: str | None) -> Any:
    moment = pandas.Timestamp(instant)
    return moment.tz_localize("UTC").tz_convert(zone) if zone else moment


_FROM_PARTS: dict[str, Any] = {
    "same": lambda value: value,
    "dict": lambda keys, values: dict(zip(keys, values)),
    "collection": lambda name, items: _COLLECTIONS[name](items),
    "complex": complex,
    "timedelta": datetime.timedelta,
    "moment": _make_moment,
    "spelled": _make_spelled,
    "objects": lambda shape, items: (
        __import__("numpy").fromiter(items, object, len(items)).reshape(shape)
    ),
}
_FROM_PANDAS_PARTS: dict[str, Any] = {
    "frame": _make_frame,
    "index": _make_index,
    "timestamp": _make_timestamp,
    "series": _make_series,
    "range_index": lambda pd, start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi_index": lambda pd, levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "categorical": lambda pd, *parts: pd.Categorical.from_codes(*parts),
    "extension": _make_extension,
    "missing": lambda pd, is_time: pd.NaT if is_time else pd.NA,
    "span": lambda pd, length: pd.Timedelta(length),
    "period": lambda pd, text, frequency: pd.Period(text, frequency),
    "interval": lambda pd, left, right, closed: pd.Interval(left, right, closed),
}
