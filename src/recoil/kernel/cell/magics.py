"""The magics that need a session: those that inspect, install, debug or display."""

from __future__ import annotations

import os
import re
import sys
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from ..display import images, output
from ..display.builtin import display
from . import stdin
from .portable_magics import INSTALL, PortableMagics, UsageError, split_options

if TYPE_CHECKING:
    from typing import Protocol

    class CellHost(Protocol):
        """What magics need of the session's `Cells`."""

        namespace: dict[str, Any]
        reloads_modules: bool

        def run_part(self, source: str, scope: Any) -> Any: ...

        def take_up_packages(self) -> None: ...


_AUTORELOAD_OPTIONS = ("-p", "--print", "-l", "--log")
_LIST_PACKAGES = (
    "import importlib.metadata as m; "
    "print(*sorted(d.metadata['Name'] + '==' + d.version for d in m.distributions()), sep=chr(10))"
)


class Magics(PortableMagics):
    """All the magics of a session. `PortableMagics` explains the names of the methods."""

    def __init__(self, cells: CellHost) -> None:
        super().__init__(cells.namespace)
        self._cells = cells

    def execute(self, source: str) -> Any:
        return self._cells.run_part(source, self.scope)

    def execute_quietly(self, source: str, bundles: list[Any] | None) -> None:
        shown: list[Any] = []
        if bundles is not None:
            output.captures.append(shown)
        try:
            if (value := self.execute(source)) is not None:
                display(value)
            images.send_changed_figures()
        finally:
            if bundles is not None:
                bundles += [bundle for bundle, _ in output.captures.pop()]

    def alternative_to(self, name: str) -> str:
        if name.startswith("%") or hasattr(self, f"cell_{name}"):
            return f"Put %%{name.lstrip('%')} on the first line of a cell."
        output.say("magic_alternative", name=name)  # Only the server knows the agent's tools.
        return ""

    def note_exit(self, status: int) -> None:
        super().note_exit(status)
        if status:
            output.say("shell_failed", status=status)

    def show_usage(self) -> None:
        self.line_lsmagic("")

    def line_lsmagic(self, line: str) -> None:
        signs = {"line": "%", "any": "%", "cell": "%%"}
        parts = (attribute.partition("_") for attribute in dir(self))
        print(*sorted(signs[kind] + name for kind, _, name in parts if kind in signs))

    def _ignore(self, line: str) -> None:
        """For the magics that set up a notebook's front end, since there is none."""

    line_matplotlib = line_config = line_precision = line_xmode = line_autosave = _ignore
    line_colors = line_pprint = line_gui = _ignore

    def line_aimport(self, line: str) -> None:
        if re.search(r"(^|[ ,])-", line):
            raise UsageError("%aimport cannot leave a module out: every edited one is reloaded.")

    def line_load_ext(self, line: str) -> None:
        if line != "autoreload":
            output.say("extension_ignored", name=line)

    line_reload_ext = line_load_ext

    def line_autoreload(self, line: str) -> None:
        # Each reload is reported in any case, which is what these options ask for.
        mode = " ".join(word for word in line.split() if word not in _AUTORELOAD_OPTIONS)
        if mode in ("", "now"):
            from . import reloading

            reloading.reload()
        elif mode in ("0", "off", "1", "explicit", "2", "all", "3", "complete"):
            self._cells.reloads_modules = mode not in ("0", "off")
        else:
            raise UsageError("Write %autoreload, %autoreload 2 or %autoreload 0.")

    def run_line_magic(self, name: str, line: str) -> Any:
        if name in ("pip", "pip3", "conda", "mamba", "uv"):
            return self.system(f"{name} {line}")
        return super().run_line_magic(name, line)

    def system(self, command: str) -> None:
        if not re.match(INSTALL, command):
            return super().system(re.sub(r"^\s*pip3? +(list|freeze)?", _own_pip, command))
        try:
            answer = stdin.ask_server({"install": command, "folder": os.getcwd()})
        finally:
            self._cells.take_up_packages()
        if "text" not in answer:
            raise UsageError(answer.get("error", "Only a running cell can install packages."))
        return print(answer["text"])

    def any_debug(self, line: str, body: str = "") -> None:
        import pdb

        _, line = split_options("%debug", line, "")
        if line or body:
            pdb.run(f"{line}\n{body}".lstrip("\n"), self.namespace, self.scope)
        elif traceback := getattr(sys, "last_traceback", None):
            pdb.post_mortem(traceback)
        else:
            raise UsageError("No cell has raised yet, so there is nothing to debug.")

    def line_who_ls(self, line: str) -> list[str]:
        kinds = {name: type(value).__name__ for name, value in self.namespace.items()}
        wanted = split_options("%who", line, "")[1].split() or kinds.values()
        return sorted(name for name in kinds if name[:1] != "_" and kinds[name] in wanted)

    def line_who(self, line: str) -> None:
        print(*self.line_who_ls(line) or ["There are no variables."])

    def line_whos(self, line: str) -> None:
        from ..display import variables

        chosen = {name: self.namespace[name] for name in self.line_who_ls(line)}
        for each in variables.describe(chosen, None)["variables"]:
            print(*filter(None, each.values()), sep="  ")

    def line_pinfo(self, line: str, with_source: bool = False) -> None:
        import inspect

        if line.startswith("%"):
            return self.line_lsmagic("")
        try:
            value = eval(line, self.namespace, self.scope)
        except (NameError, AttributeError):
            return print(f"Object `{line}` not found.")
        source = _attempt(inspect.getsource, value) if with_source else None
        signature = _attempt(inspect.signature, value)
        facts = {
            "Signature": signature is not None and f"{line}{signature}",
            "Type": type(value).__name__,
            "Value": not callable(value) and repr(value)[:200],
            "File": _attempt(inspect.getfile, value),
            "Source": source and f"\n{source.rstrip()}",
            "Docstring": not source and inspect.getdoc(value),
        }
        return print("\n".join(f"{label}: {fact}" for label, fact in facts.items() if fact))

    def line_pinfo2(self, line: str) -> None:
        self.line_pinfo(line, with_source=True)

    def line_psearch(self, line: str) -> None:
        owner, dot, pattern = split_options("%psearch", line, "")[1].rpartition(".")
        names = dir(eval(owner, self.namespace, self.scope)) if owner else self.namespace
        print(*(owner + dot + name for name in names if fnmatchcase(name, pattern)), sep="\n")

    def cell_html(self, line: str, body: str) -> None:
        split_options("%%html", line, "isolated")  # HTML is always shown in a frame of its own.
        display({"text/html": body}, raw=True)

    def cell_markdown(self, line: str, body: str) -> None:
        split_options("%%markdown", line, "")
        display({"text/markdown": body}, raw=True)


def _own_pip(found: re.Match[str]) -> str:
    """The command for this environment's pip: the one on the PATH may be another's."""
    from importlib.util import find_spec

    if found[1] and not find_spec("pip"):
        return f'"{sys.executable}" -c "{_LIST_PACKAGES}"'
    return f'"{sys.executable}" -m pip {found[1] or ""}'


def _attempt(function: Any, value: Any) -> Any:
    try:
        return function(value)
    except (OSError, TypeError, ValueError):
        return None
