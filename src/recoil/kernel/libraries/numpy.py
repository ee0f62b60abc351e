"""NumPy: its options, and arrays that share memory or map a file."""

from __future__ import annotations

import os
import sys
from typing import Any

from ..transfer.pickling import DeferredCall
from ..transfer.reducing import inherits, reduce_with_attributes

_DEFAULT_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_DEFAULT_PRINTING = {
    "edgeitems": 3,
    "threshold": 1000,
    "floatmode": "maxprec",
    "precision": 8,
    "linewidth": 75,
    "nanstr": "nan",
    "infstr": "inf",
    "sign": "-",
}


def settings() -> dict[str, Any]:
    """How it prints, and what it does on a floating-point error."""
    numpy = sys.modules["numpy"]
    printing = {
        name: value
        for name, value in numpy.get_printoptions().items()
        if (value != _DEFAULT_PRINTING[name] if name in _DEFAULT_PRINTING else value)
    }
    if not printing and numpy.geterr() == _DEFAULT_ERRORS:
        return {}
    options = printing, numpy.geterr(), numpy.geterrcall()
    return {"NumPy's options": DeferredCall(_set_options, *options)}


def _set_options(printing: dict[str, Any], errors: dict[str, str], on_error: Any) -> None:
    numpy = __import__("numpy")
    numpy.set_printoptions(**printing)
    numpy.seterr(**errors)
    numpy.seterrcall(on_error)


def _reduce_array(pickler: Any, array: Any) -> Any:
    numpy = sys.modules["numpy"]
    if type(array.base).__name__ == "mmap" and getattr(array, "mode", "c") != "c":
        return _reduce_memmap(pickler, array)
    root = _shared_root(array, numpy)
    if root is None:
        return _reduce_copy(pickler, array, numpy)
    is_plain = type(array) in (numpy.ndarray, numpy.memmap, numpy.recarray)
    if not is_plain or array.dtype.hasobject or not root.flags.forc:
        pickler.omitted.add("its sharing of memory with another array")
        return _reduce_copy(pickler, array, numpy)
    offset = array.__array_interface__["data"][0] - root.__array_interface__["data"][0]
    layout = (array.shape, array.dtype, root, offset if array.size else 0, array.strides)
    return _view, (numpy.ndarray, type(array), layout, array.flags.writeable)


def _reduce_copy(pickler: Any, array: Any, numpy: Any) -> Any:
    is_plain = inherits(type(array), numpy.ndarray, "__reduce__", "__reduce_ex__")
    if is_plain and not isinstance(array, numpy.memmap):
        return reduce_with_attributes(pickler, array)
    return NotImplemented


def _shared_root(array: Any, numpy: Any) -> Any:
    """The array whose memory this one views, if anything else can reach that memory."""
    alone = _references_to_base(numpy.empty(1)[:])
    root, is_shared = None, False
    while hasattr(getattr(array, "base", None), "__array_interface__"):
        is_shared |= _references_to_base(array) > alone or isinstance(array.base, numpy.memmap)
        array = array.base
        root = array if isinstance(array, numpy.ndarray) else root
    return root if is_shared else None


def _references_to_base(array: Any) -> int:
    return sys.getrefcount(array.base)


def _view(ndarray: Any, kind: type, layout: Any, writeable: bool) -> Any:
    view = ndarray.__new__(kind, *layout)
    view.flags.writeable &= writeable
    return view


def _reduce_memmap(pickler: Any, array: Any) -> Any:
    if not (isinstance(array.filename, (str, os.PathLike)) and os.path.exists(array.filename)):
        pickler.omitted.add("its link to a file that is gone")
        return NotImplemented
    layout = (array.offset, array.shape, "C" if array.flags.c_contiguous else "F")
    mode = "r+" if array.flags.writeable else "r"
    return _open_memmap, (os.fspath(array.filename), array.dtype, mode, layout)


def _open_memmap(path: str, dtype: Any, mode: str, layout: Any) -> Any:
    numpy = __import__("numpy")

    # To write, NumPy would fill a file that has shrunk with zeros. To read, it refuses.
    readable = numpy.memmap(path, dtype, "r", *layout)
    return readable if mode == "r" else numpy.memmap(path, dtype, mode, *layout)


REDUCERS = {"numpy.ndarray": _reduce_array}
