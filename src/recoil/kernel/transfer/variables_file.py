"""Carrying variables to another kernel through a file: for save, resume and transplants.

The file is a run of pickles. Variables that share an object go into one pickle, so the sharing
survives, while a pickle that fails to load costs only its own variables.
"""

from __future__ import annotations

import errno
import importlib
import os
import pickle
import sys
import time
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

from ..cell import sources, tracebacks
from ..checkpoint import throwaway_fork
from ..display import variables
from ..hooks import imports
from ..libraries import known
from ..protocol.wire import Message
from . import module_attributes, pickling
from .pickler import pickler_class

if TYPE_CHECKING:
    from ..cell.cells import Cells

_STALL_SECONDS = 10.0
_LENGTH_BYTES = 8
_UNSHARED = (str, bytes, int, float, tuple, frozenset)
_UNSHARED_CODE = (types.ModuleType, types.BuiltinFunctionType, types.CodeType)


class _Sink:
    """Passes bytes on to a file, if there is one, and reports each second that pickling goes on."""

    def __init__(self, file: BinaryIO | None, alive: Callable[[], None]) -> None:
        self._file = file
        self._alive = alive
        self._reported = time.monotonic()
        alive()

    def write(self, data: Any) -> None:
        if self._file:
            self._file.write(data)
        if time.monotonic() > self._reported + 1:
            self._reported = time.monotonic()
            self._alive()


def dump(cells: Cells, request: Message) -> Message:
    """Write the variables to a file. A fork does the pickling, so a crash in it costs nothing."""

    def rename(filename: str) -> str:
        label = request["label"]
        is_own_cell = filename in sources.by_filename and " of " not in filename
        return f"{filename[:-1]} of {label}>" if label and is_own_cell else filename

    with imports.standard_library:
        pickler = pickler_class(pickling.load_cloudpickle(request["cloudpickle"]), rename)
    for prepare in known.hooks("prepare_pickling").values():
        prepare(pickler.cache)

    def work(skipped: set[str], begin: Callable[[str], None]) -> Message:
        lost = dict.fromkeys(skipped, "pickling it hangs or crashes")
        state = _library_settings("settings", lost)
        state.update(module_attributes.assigned(cells.namespace, lost))
        final = _library_settings("final_settings", lost)
        values = {name: cells.namespace[name] for name in variables.users_names(cells.namespace)}
        values = {
            name: v for name, v in {**state, **values, **final}.items() if name not in skipped
        }
        groups, omitted = group_sharing(values, pickler, begin, lost)
        context = {**_context(cells, rename), "library_state": [*state, *final]}
        try:
            with open(request["path"], "wb") as file:
                with _after_its_length(file):
                    pickle.dump((context, groups), file)
                for group in groups:
                    with _after_its_length(file):
                        sink = _Sink(file, partial(begin, group[0]))
                        pickler(sink).dump([values[name] for name in group])
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return {"errno": error.errno}
        names = [name for name in values if name not in lost and name not in state]
        return {"names": names, "lost": {**lost, **omitted}}

    try:
        return throwaway_fork.run(work, _STALL_SECONDS)
    finally:
        pickler.cache.clear()


def _library_settings(hook: str, lost: dict[str, str]) -> dict[str, Any]:
    state = {}
    for library, settings in known.hooks(hook).items():
        try:
            state.update(settings())
        except Exception as error:  # A version that is laid out otherwise.
            lost[f"the settings of {library}"] = tracebacks.summarize(error)[:120]
    return state


def group_sharing(
    values: dict[str, Any], pickler: Any, begin: Callable[[str], None], lost: dict[str, str]
) -> tuple[list[list[str]], dict[str, str]]:
    """Try each variable alone, and put those that share an object together.

    Also returns what each variable that can be pickled will lack.
    """
    leader: dict[str, str] = {}
    holder: dict[int, str] = {}
    omitted = {}
    kept_alive = []  # so that no id is used twice

    def find(name: str) -> str:
        while leader[name] != name:
            leader[name] = leader[leader[name]]
            name = leader[name]
        return name

    for name, variable in values.items():
        alive = partial(begin, name)
        trial = pickler(_Sink(None, alive), alive)
        try:
            trial.dump(variable)
        except BaseException as error:
            lost[name] = tracebacks.summarize(error)[:120]
            continue
        if trial.omitted:
            omitted[name] = f"only {', '.join(sorted(trial.omitted))}"[:200]
        leader[name] = name
        for key, (position, value) in trial.memo.copy().items():
            if position and (value is variable or _has_identity(value)):  # The first is `__main__`.
                kept_alive.append(value)
                leader[find(name)] = find(holder.setdefault(key, name))
    groups: dict[str, list[str]] = {}
    for name in leader:
        groups.setdefault(find(name), []).append(name)
    return list(groups.values()), omitted


def _has_identity(value: Any) -> bool:
    kind = type(value)
    if kind in _UNSHARED or kind in _UNSHARED_CODE or kind.__module__.startswith("numpy.dtype"):
        return False
    is_code = issubclass(kind, type) or kind is types.FunctionType
    return not is_code or value.__module__ == "__main__" or "<locals>" in value.__qualname__


@contextmanager
def _after_its_length(file: BinaryIO) -> Iterator[None]:
    start = file.tell()
    file.write(bytes(_LENGTH_BYTES))
    yield
    end = file.tell()
    file.seek(start)
    file.write((end - start).to_bytes(_LENGTH_BYTES, "big"))
    file.seek(end)


def _context(cells: Cells, rename: Callable[[str], str]) -> dict[str, Any]:
    """What a session holds beside its variables, as plain data."""
    random, numpy_random = sys.modules.get("random"), sys.modules.get("numpy.random")
    numpy_state = numpy_random and numpy_random.get_state()
    now, at_start = os.environ, imports.START_VARIABLES
    given_path = imports.START_PATH + imports.project_path
    return {
        "sources": {rename(name): source for name, source in sources.by_filename.items()},
        "future_flags": cells.future_flags,
        "random": random and random.getstate(),
        "numpy_random": numpy_state and pickle.dumps(numpy_state),
        "submodules": _submodules(cells.namespace),
        "cwd": _changed_folder(),
        "path": [entry for entry in sys.path if entry not in given_path],
        "variables": {n: now.get(n) for n in {*now, *at_start} if now.get(n) != at_start.get(n)},
    }


def _changed_folder() -> str | None:
    try:
        return None if os.getcwd() == imports.START_FOLDER else os.getcwd()
    except OSError:
        return None


def _submodules(namespace: dict[str, Any]) -> list[str]:
    """The submodules that cells imported. After `import xml.dom`, the only variable is `xml`."""
    packages = {each.__name__ for each in namespace.values() if type(each) is types.ModuleType}
    code = "\n".join(sources.by_filename.values())
    return [n for n in list(sys.modules) if "." in n and n.split(".")[0] in packages and n in code]


def load(cells: Cells, request: Message) -> Message:
    """Load the variables of a file, over those of the same names."""
    with imports.standard_library:
        pickling.load_cloudpickle(request["cloudpickle"])
    loaded: list[str] = []
    lost: dict[str, str] = {}
    with open(request["path"], "rb") as file:
        end = int.from_bytes(file.read(_LENGTH_BYTES), "big")
        context, groups = pickle.load(file)
        _enter_context(cells, context, lost)
        for group in groups:
            file.seek(end)
            end += int.from_bytes(file.read(_LENGTH_BYTES), "big")
            try:
                values = dict(zip(group, pickle.load(file)))
                names = [name for name in group if name not in context.get("library_state", ())]
                cells.namespace.update({name: values[name] for name in names})
                loaded += names
            except Exception as error:
                lost.update(dict.fromkeys(group, tracebacks.summarize(error)[:120]))
    cells.namespace["__builtins__"] = sys.modules["builtins"]  # cloudpickle puts its own there
    _restore_randomness(context, lost)
    return {"names": loaded, "lost": lost, "variables": context["variables"]}


def _enter_context(cells: Cells, context: dict[str, Any], lost: dict[str, str]) -> None:
    sources.by_filename.update(context["sources"])
    cells.future_flags |= context["future_flags"]
    sys.path[:0] = [entry for entry in context["path"] if entry not in sys.path]
    for name, value in context["variables"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    try:
        os.chdir(context["cwd"] or os.curdir)
    except OSError as error:
        lost["the working folder"] = str(error)
    for name in context["submodules"]:
        try:
            importlib.import_module(name)
        except Exception as error:
            lost[name] = tracebacks.summarize(error)[:120]


def _restore_randomness(context: dict[str, Any], lost: dict[str, str]) -> None:
    try:
        if context["random"]:
            import random

            random.setstate(context["random"])
        if context["numpy_random"]:
            __import__("numpy.random").random.set_state(pickle.loads(context["numpy_random"]))
    except Exception as error:
        lost["the random state"] = tracebacks.summarize(error)[:120]
