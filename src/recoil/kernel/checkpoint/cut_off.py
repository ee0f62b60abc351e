"""Closing the objects whose files a woken kernel cut off, so that using one raises.

Their descriptors already lead nowhere. Libraries also go by a file's path, and share what they know
of it with the next connection to it, so each is closed in a way that touches no file.
"""

from __future__ import annotations

import os
from typing import Any

from .. import writers
from ..database_files import INDEX_SUFFIX, database_of
from ..hooks.imports import standard_library
from ..libraries import known
from . import archives, objects
from .closing import Closed
from .objects import Instances
from .open_files import OpenFile

_STAYS_IN_MEMORY = "any other view of {}, such as a tensor (what it writes now stays in memory)"
_CLASSES = (
    *archives.CLASSES,
    *("_io.FileIO", "logging.FileHandler"),
    *("numpy.ndarray", "mmap.mmap", "builtins.memoryview"),
)


def close_and_name(files: list[OpenFile], namespace: dict[str, Any], *, is_fork: bool) -> list[Any]:
    """Close the objects that use `files`.

    Returns the losses: each variable that held such an object with the reason, and words for each
    other file.
    """
    reasons = {database_of(file.name): file.why_cut_off for file in files}
    by_path = known.hooks("cut_off_by_path").values()
    closed = [each for close in by_path for each in close(reasons, is_fork=is_fork)]
    if files:
        with standard_library:
            # Only a connection or an array can be unknown to the garbage collector.
            is_native = not all(writers.is_stream(file.fd) for file in files)
            classes = [name for each in known.hooks("CUT_OFF_CLASSES").values() for name in each]
            instances = objects.by_class([*_CLASSES, *classes], untracked=is_native)
            for path in _reopen_logs(instances, files, is_fork=is_fork):
                reasons.pop(path, None)
            for close in (*known.hooks("cut_off").values(), _close_maps):
                closed += close(instances, files)
            closed += _close_streams(instances, files)
    databases = ((each, database_of(path)) for each, path in closed)
    paths = {id(each): path for each, path in databases if path in reasons}
    holders = objects.holders(namespace, lambda each: paths.get(id(each))) if paths else {}
    others = [path for path in reasons if path not in holders.values()]
    # Nothing can tell whether C code still has such a mapping, or make its writes fail.
    mapped = [file.name for file in files if file.is_mapped_for_writing()]
    mapped = [path for path in mapped if not path.endswith(INDEX_SUFFIX)]
    return [
        *([name, f"closed: {os.path.basename(p)} {reasons[p]}"] for name, p in holders.items()),
        *(f"{_describe(path)} (closed: it {reasons[path]})" for path in others),
        *(_STAYS_IN_MEMORY.format(os.path.basename(path)) for path in dict.fromkeys(mapped)),
    ]


def _describe(path: str) -> str:
    is_sqlites = os.path.basename(path).startswith("etilqs_")
    return "the file of SQLite's temporary tables" if is_sqlites else f"the open file {path}"


def _reopen_logs(instances: Instances, files: list[OpenFile], *, is_fork: bool) -> list[str]:
    """Have logging handlers open their files again, by name. Returns those files' paths."""
    by_number = {file.fd: file for file in files}
    paths = []
    for handler in instances["logging.FileHandler"]:
        file = by_number.get(objects.descriptor_of(handler.stream))
        # A parent that does not append would write over its fork's lines.
        if file and (file.flags & os.O_APPEND or not is_fork):
            stream, handler.stream, handler.mode = handler.stream, None, "a"
            stream.buffer.raw.close()
            paths.append(file.name)
    return paths


def _close_streams(instances: Instances, files: list[OpenFile]) -> Closed:
    paths = {file.fd: file.name for file in files}
    around = archives.on_descriptors(instances, paths)
    for raw in instances["_io.FileIO"]:
        if (fd := objects.descriptor_of(raw)) in paths:
            kept = os.dup(fd)  # Someone else may know the number.
            raw.close()
            os.dup2(kept, fd, inheritable=False)
            os.close(kept)
            yield raw, paths[fd]
    for archive, fd in around:
        writers.call_quietly([archive], "close")
        yield archive, paths[fd]


def _close_maps(instances: Instances, files: list[OpenFile]) -> Closed:
    """Close `mmap` objects, and make the arrays on a mapping read-only."""
    mapped = [file for file in files if file.maps]
    if not mapped:
        return

    def file_at(address: int) -> OpenFile | None:
        found = (file for file in mapped for at, size, *_ in file.maps if 0 <= address - at < size)
        return next(found, None)

    under_arrays = set()
    for array in instances["numpy.ndarray"]:
        if file := file_at(array.__array_interface__["data"][0]):
            array.flags.writeable = False
            under_arrays.add(file.name)
            yield array, file.name
    import ctypes

    for mapping in instances["mmap.mmap"]:
        try:
            file = file_at(address := ctypes.addressof(ctypes.c_char.from_buffer(mapping)))
        except (TypeError, ValueError):  # It is read-only, or closed.
            continue
        if file and file.name not in under_arrays:  # NumPy would not notice the closing.
            yield mapping, file.name
            for view in instances["builtins.memoryview"]:
                if mapping in objects.within(view):
                    writers.call_quietly([view], "release")
            writers.call_quietly([mapping], "close")
            if mapping.closed:
                file.maps = [each for each in file.maps if each[0] != address]
