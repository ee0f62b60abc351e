"""A session's history as a Jupyter notebook, with its outputs."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from recoil.model.results import Display, Entry
from recoil.sessions.export.cells import may_raise, repeatable_code

# What a cell may do in a session but not under Jupyter, and the code that allows it there.
_JUPYTER_ADAPTERS = {
    r"\basyncio\.run\(|\.run_until_complete\(": """\
# Jupyter already runs an event loop: let cells start their own.
try:
    __import__("nest_asyncio2").apply()
except ImportError:
    __import__("nest_asyncio").apply()""",
    r"(?<![\w.])(exit|quit)\(": """\
# Jupyter's exit() ends the kernel: let it end only the cell.
exit = quit = __import__("sys").exit""",
}


def as_notebook(entries: Sequence[Entry], python_version: str) -> str:
    import nbformat

    v4: Any = nbformat.v4
    cells = [
        v4.new_code_cell(
            repeatable_code(entry),
            id=f"cell-{position}",
            execution_count=entry.number,
            metadata={"tags": ["raises-exception"]} if raises else {},
            outputs=nbformat.from_dict(list(_outputs(entry))),  # type: ignore[no-untyped-call]
        )
        for position, (entry, raises) in enumerate(zip(entries, may_raise(entries), strict=True), 1)
    ]
    adapters = [
        adapter
        for pattern, adapter in _JUPYTER_ADAPTERS.items()
        if any(re.search(pattern, entry.code) for entry in entries)
    ]
    if adapters:
        cells.insert(0, v4.new_code_cell("\n\n".join(adapters), id="setup"))
    metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python", "version": python_version},
    }
    return f"{v4.writes(v4.new_notebook(cells=cells, metadata=metadata))}\n"


def _outputs(entry: Entry) -> Iterator[dict[str, object]]:
    position, value = 0, {"text/plain": entry.result}
    for display in entry.displays:
        if _is_value(display, entry):
            value = dict(display.bundle)
            continue
        if text := entry.output[position : display.offset]:
            yield {"output_type": "stream", "name": "stdout", "text": text}
        yield {"output_type": "display_data", "data": dict(display.bundle), "metadata": {}}
        position = display.offset + display.length
    if text := entry.output[position:]:
        yield {"output_type": "stream", "name": "stdout", "text": text}
    if entry.status != "ok":
        name, message = (entry.error.type, entry.error.message) if entry.error else ("Error", "")
        traceback = entry.result.splitlines()
        yield {"output_type": "error", "ename": name, "evalue": message, "traceback": traceback}
    elif entry.result:
        result = {"execution_count": entry.number, "data": value, "metadata": {}}
        yield {"output_type": "execute_result", **result}


def _is_value(display: Display, entry: Entry) -> bool:
    is_last = display is entry.displays[-1] and display.offset >= len(entry.output)
    return is_last and entry.status == "ok" and bool(entry.result) and display.length > 0
