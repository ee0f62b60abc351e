"""Reducers for objects that their libraries pickle wrongly, or not at all."""

from __future__ import annotations

import operator
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any

from ..checkpoint import objects
from ..supervise.process_tree import read_small
from ..system import LINUX
from . import databases
from .pickling import DeferredCall

# Takes the pickler and the value.
Reducer = Callable[[Any, Any], Any]


def reduce(pickler: Any, value: Any) -> Any:
    kind = type(value)
    if kind not in pickler.cache:
        names = (f"{str(each.__module__).split('.')[0]}.{each.__name__}" for each in kind.__mro__)
        pickler.cache[kind] = next(filter(None, map(_REDUCERS.get, names)), None)
    reducer = pickler.cache[kind]
    return reducer(pickler, value) if reducer else NotImplemented


def global_state() -> dict[str, Any]:
    """What libraries hold for the whole process, by its name in a reply. Loading puts it back."""
    state = {}
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "get_rng_state"):
        settings = (torch.get_rng_state(), torch.get_default_dtype(), torch.is_grad_enabled())
        state["torch's random state and defaults"] = DeferredCall(_set_torch_state, *settings)
    if hasattr(sys.modules.get("duckdb"), "default_connection"):
        state["duckdb's default database"] = sys.modules["duckdb"].default_connection()
    return state


def reduce_ahead(cache: dict[Any, Any]) -> None:
    """Do in the live kernel what needs polars' threads, which the fork that pickles lacks."""
    tasks = os.listdir("/proc/self/task") if LINUX and "polars" in sys.modules else ()
    if any(read_small(f"/proc/self/task/{task}/comm").startswith(b"polars") for task in tasks):
        for lazy in objects.by_class(["polars.LazyFrame"])["polars.LazyFrame"]:
            try:
                cache[id(lazy)] = (lazy, lazy.__reduce_ex__(pickle.HIGHEST_PROTOCOL))
            except Exception:  # It will fail again, and be named.
                continue


def _reduce_exception(pickler: Any, error: Any) -> Any:
    """pickle would call a class's own `__init__` again, with the message for its arguments."""
    kind = type(error)
    builtin = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    has_fields = builtin.__basicsize__ != BaseException.__basicsize__ or hasattr(kind, "__slots__")
    is_plain = _inherits(kind, builtin, "__new__", "__reduce__", "__reduce_ex__")
    if has_fields or not is_plain or _inherits(kind, builtin, "__init__"):
        return NotImplemented
    return _new_exception, (kind, error.args), vars(error) or None


def _new_exception(kind: Any, arguments: Any) -> Any:
    return kind.__new__(kind, *arguments)


def _inherits(kind: type, base: type, *methods: str) -> bool:
    return all(getattr(kind, name) is getattr(base, name) for name in methods)


def _reduce_marker(pickler: Any, marker: Any) -> Any:
    """dataclasses knows MISSING by its identity, and would take a copy for a default."""
    module = sys.modules["dataclasses"]
    names = [name for name, value in vars(module).items() if value is marker]
    return (getattr, (module, names[0])) if names else NotImplemented


def _reduce_with_attributes(pickler: Any, value: Any) -> Any:
    """NumPy and pandas leave out those that the user has set on an array or a frame."""
    kind, own = type(value), getattr(value, "__dict__", {})
    added = {n: v for n, v in own.items() if not (n.startswith("_") or hasattr(kind, n))}
    if not added or len(reduced := value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)) < 3:
        return NotImplemented
    return *reduced[:2], (reduced[2], added), None, None, _set_state_and_attributes


def _set_state_and_attributes(value: Any, state: Any) -> None:
    value.__setstate__(state[0])
    vars(value).update(state[1])


def _reduce_lazy_frame(pickler: Any, lazy: Any) -> Any:
    return pickler.cache.get(id(lazy), (lazy, NotImplemented))[1]


def _reduce_frame(pickler: Any, frame: Any) -> Any:
    """polars joins a frame's chunks on its threads, but one column's on the caller's."""
    is_chunked = max(frame.n_chunks("all"), default=1) > 1
    return (type(frame), (frame.get_columns(),)) if is_chunked else NotImplemented


def _reduce_series(pickler: Any, series: Any) -> Any:
    return series.rechunk().__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _set_torch_state(random_state: Any, dtype: Any, grad_enabled: bool) -> None:
    torch = __import__("torch")

    torch.set_rng_state(random_state)
    torch.set_default_dtype(dtype)
    torch.set_grad_enabled(grad_enabled)


def _reduce_tensor(pickler: Any, tensor: Any) -> Any:
    if tensor.grad_fn is not None:
        pickler.omitted.add("its autograd graph")
    if not tensor.is_leaf or tensor.grad is None:
        return NotImplemented
    return *tensor.__reduce_ex__(pickle.HIGHEST_PROTOCOL), tensor.grad, None, None, _set_gradient


def _set_gradient(tensor: Any, gradient: Any) -> None:
    tensor.grad = gradient


def _reduce_storage(pickler: Any, storage: Any) -> Any:
    """Each tensor wraps its memory anew. With one wrapper for all, views stay views."""
    first = pickler.cache.setdefault((storage._untyped_storage._cdata, storage.dtype), storage)
    return NotImplemented if first is storage else (operator.getitem, ((first,), 0))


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
    is_plain = _inherits(type(array), numpy.ndarray, "__reduce__", "__reduce_ex__")
    if is_plain and not isinstance(array, numpy.memmap):
        return _reduce_with_attributes(pickler, array)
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


def _reduce_blocks(pickler: Any, manager: Any) -> Any:
    """Frames share memory until one is written to, and once loaded would not know that they do."""
    references = [block.refs for block in manager.blocks if getattr(block, "refs", None)]
    if not any(each.has_reference() for each in references):
        return NotImplemented
    return manager.copy(deep=True).__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _refuse_index(pickler: Any, database: Any) -> Any:
    """dbm.dumb's index would be written over that of the file."""
    raise pickle.PicklingError("it is, or holds, an open file")


_REDUCERS: dict[str, Reducer] = {
    "_duckdb.DuckDBPyConnection": databases.reduce_duckdb,
    "duckdb.DuckDBPyConnection": databases.reduce_duckdb,
    "sqlite3.Connection": databases.reduce_sqlite,
    "builtins.BaseException": _reduce_exception,
    "dataclasses._KW_ONLY_TYPE": _reduce_marker,
    "dataclasses._MISSING_TYPE": _reduce_marker,
    "dbm._Database": _refuse_index,
    "numpy.ndarray": _reduce_array,
    "pandas.BaseBlockManager": _reduce_blocks,
    "pandas.NDFrame": _reduce_with_attributes,
    "polars.DataFrame": _reduce_frame,
    "polars.LazyFrame": _reduce_lazy_frame,
    "polars.Series": _reduce_series,
    "torch.Tensor": _reduce_tensor,
    "torch.TypedStorage": _reduce_storage,
}
