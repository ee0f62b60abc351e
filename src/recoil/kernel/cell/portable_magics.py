"""The magics and shell lines that change variables or files.

Exported scripts carry a copy of this file, so it imports only the standard library.
"""

from __future__ import annotations

import ast
import builtins
import os
import re
import shlex
import sys
import time
from types import SimpleNamespace
from typing import Any

INSTALL = (
    r"\s*((\S*python[\d.]*|\S*sys.executable\S*) -m |uv )?"
    r"(pip3?|conda|mamba) +(-q +)?(un)?install\b"
)
_ALIASES = ("cat", "cp", "ls", "mkdir", "mv", "rm", "rmdir")
_PLACEHOLDER = re.compile(
    r"\{\{|\}\}|\$\$|\$(?P<name>[^\W\d][\w.]*)|\$\{(?P<braced>[^{}]*)\}|\{(?P<code>[^{}]+)\}"
)
# Text in which no command stands: strings, unless a shell is to run them, and Python's braces.
_NO_COMMAND = re.compile(
    r"""(?P<script>(?:-\w*c|\beval) +(?:"[^"]*"|'[^']*'))|\\.|'[^']*'|(?<!\$)\{[^\s{}][^{}]*\}"""
    r"""|(?P<string>"(?:\\.|[^"\\])*")"""
)
_VALUE = r"""(?:"[^"]*"|'[^']*'|\$?\([^)]*\)+|`[^`]*`|[^\s;&|()])*"""
_ASSIGNMENT = rf"(\w+)(?:\[[^\]]*\])?\+?={_VALUE}"
_COMMAND_START = (
    r"""(?:^|[;&|(){\n`]|(?:-\w*c|\beval) +["'])\s*"""
    r"(?:(?:do|then|else|elif|if|while|until|time|env|command|builtin|sudo|!)\s+)*"
)
_COMMAND = re.compile(
    rf"{_COMMAND_START}(?P<assignments>(?:{_ASSIGNMENT}[ \t]*)*)"
    r"(?:(?P<word>\w+)[ \t](?=(?P<rest>[^;&|\n)]*)))?"
)
# For each command that binds names: where they stand in its arguments, options aside.
_BINDING_COMMANDS = {
    "for select coproc": r"^\s*(\w+)",
    "declare export let local readonly typeset unset": rf"""(?<!\S)["']?(\w+){_VALUE}""",
    "read": r"-\w*[dinNptu] *\S+|[<>]+ *\S+|(?<!\S)(\w+)",
    "mapfile readarray": r"-\w*[cCdnOsu] *\S+|[<>]+ *\S+|(?<!\S)(\w+)",
    "getopts": r"^\s*\S+ +(\w+)",
    "printf wait": r"^\s*(?:-[fn] +)*-\w*[vp] *(\w+)",
}
_IMPLIED_NAMES = {
    "read": "REPLY",
    "select": "REPLY",
    "getopts": "OPTARG OPTIND",
    "mapfile": "MAPFILE",
    "readarray": "MAPFILE",
}
_ARITHMETIC_BINDING = re.compile(
    r"(\w+) *(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)[^;,]*|\+\+|--)|[-+]{2}(\w+)"
)


class UsageError(Exception):
    """A magic was misused. It is shown in one line, with no traceback."""


class ShellOutput(list):  # type: ignore[type-arg]
    """The lines that `x = !command` gives, with the methods of IPython's `SList`."""

    n = nlstr = property("\n".join)
    s = spstr = property(" ".join)

    @property
    def paths(self) -> Any:
        """The lines that name files or folders that exist."""
        from pathlib import Path

        return [Path(line) for line in self if os.path.exists(line)]

    def grep(self, pattern: Any, prune: bool = False, field: int | None = None) -> ShellOutput:
        """The lines that match a regular expression, in any case, or that a function accepts."""
        matches = pattern if callable(pattern) else re.compile(pattern, re.IGNORECASE).search
        return ShellOutput(line for line in self if bool(matches(_field(line, field))) != prune)

    def fields(self, *numbers: int) -> Any:
        """These words of each line. With no numbers, each line as a list of words."""
        if not numbers:
            return [line.split() for line in self]
        rows = (" ".join(filter(None, (_field(line, n) for n in numbers))) for line in self)
        return ShellOutput(filter(None, rows))

    def sort(self, field: int | None = None, nums: bool = False) -> ShellOutput:  # type: ignore[override]
        """A sorted copy. With `nums`, the digits in each line or field are compared as a number."""

        def key(line: str) -> Any:
            text = _field(line, field)
            return int("0" + re.sub(r"\D", "", text)) if nums else text, line

        return ShellOutput(sorted(self, key=key))

    p = paths
    l = list = property(lambda self: self)  # noqa: E741


class CapturedOutput:
    """What `%%capture` keeps of a cell's output."""

    def __init__(self) -> None:
        self.stdout = self.stderr = ""
        self.outputs: list[Any] = []

    def show(self) -> None:
        print(self.stdout + self.stderr, end="")
        for bundle in self.outputs:
            vars(builtins)["display"](bundle, raw=True)

    __call__ = show


class PortableMagics:
    """Stands in for IPython's shell, in the calls that IPython's transformer writes.

    `line_NAME` is `%NAME`, `cell_NAME` is `%%NAME`, and `any_NAME` is both.
    """

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = self.scope = namespace
        self._previous_folder = os.curdir
        self._background: list[Any] = []

    def use(self, scope: dict[str, Any]) -> PortableMagics:
        """Get ready for a call from code that has these local variables."""
        self.scope = scope
        return self

    def run_line_magic(self, name: str, line: str) -> Any:
        if name in _ALIASES:
            return self.system(f"{name} {line}")
        return self._find("line", name, "%")(line.strip())

    def run_cell_magic(self, name: str, line: str, body: str) -> Any:
        magic = self._find("cell", name, "%%")
        if not body:  # `%%writefile` would empty its file.
            raise UsageError(f"%%{name} needs lines below it.")
        return magic(line.strip(), body)

    def _find(self, kind: str, name: str, sign: str) -> Any:
        magic = getattr(self, f"{kind}_{name}", None) or getattr(self, f"any_{name}", None)
        if magic is None:
            raise UsageError(f"There is no {sign}{name} here. {self.alternative_to(name)}".rstrip())
        return magic

    def alternative_to(self, name: str) -> str:
        return "Use plain Python."

    def execute(self, source: str) -> Any:
        """Run `source`, and give the value of its final expression."""
        tree = ast.parse(source)
        last: Any = tree.body.pop() if tree.body and type(tree.body[-1]) is ast.Expr else None
        scopes = self.namespace, self.scope
        exec(compile(tree, "<magic>", "exec", dont_inherit=True), *scopes)
        return last and eval(compile(ast.Expression(last.value), "<magic>", "eval"), *scopes)

    def expand(self, text: str, is_command: bool = False) -> str:
        """Fill in Python's `{expression}`, `$name` and `${name}`, and leave the rest to the shell.

        In a command, a name that the command itself binds is the shell's.
        """
        bound = _shell_bindings(text) if is_command else {}
        matches = list(_PLACEHOLDER.finditer(text))
        values = [self._value_of(found, bound) for found in matches]
        # Braces that are not Python's belong to a program, such as awk's, that may nest them.
        keeps_braces = any(found["code"] and v is None for found, v in zip(matches, values))
        pieces, end = [], 0
        for found, value in zip(matches, values):
            is_escape = found[0] == "$$" or (found[0] in ("{{", "}}") and not keeps_braces)
            unfilled = found[0][0] if is_escape else found[0]
            pieces += [text[end : found.start()], unfilled if value is None else value]
            end = found.end()
        return "".join(pieces) + text[end:]

    def _value_of(self, found: re.Match[str], bound: dict[str, tuple[int, int]]) -> str | None:
        """The text for one placeholder, or None if it is not Python's."""
        variables = {**self.namespace, **self.scope}
        if code := found["code"]:
            is_shells = re.fullmatch(r"[\d,]+", code) or code.strip() in vars(builtins)
            try:
                return None if is_shells and code not in variables else str(eval(code, variables))
            except Exception:
                return None
        name, *attributes = found["name"].split(".") if found["name"] else [found["braced"]]
        before = re.sub(r"""\\.|'[^']*'|"[^"]*("|$)""", "", found.string[: found.start()])
        if name not in variables or "'" in before or before.endswith("\\"):
            return None
        if name in bound and found.start() < bound[name][0]:
            raise UsageError(
                f"${name} is a Python variable, and this line sets it in the shell later. "
                f"Write {{{name}}} for Python's, or give the shell's another name."
            )
        if name in bound and found.start() >= bound[name][1]:
            return None
        value = variables[name]
        # In `$name.csv`, what follows the name is no attribute.
        while attributes and not callable(inner := getattr(value, attributes[0], len)):
            value, attributes = inner, attributes[1:]
        return ".".join([str(value), *attributes])

    def system(self, command: str) -> None:
        self._shell(command)

    def getoutput(self, command: str) -> ShellOutput:
        import subprocess

        printed = self._shell(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
        return ShellOutput(printed.decode(errors="replace").splitlines())

    def _shell(self, command: str, **streams: Any) -> Any:
        import shutil
        import subprocess

        shell = shutil.which("bash") if os.name == "posix" else None
        sys.stdout.flush()
        done = subprocess.run(self.expand(command, True), shell=True, executable=shell, **streams)
        self.note_exit(done.returncode)
        return done

    def note_exit(self, status: int) -> None:
        vars(builtins)["_exit_code"] = status

    def cell_script(self, line: str, body: str) -> None:
        import subprocess
        import tempfile

        options, command = _script_options(shlex.split(self.expand(line)))
        if "proc" in options and "bg" not in options:
            raise UsageError("--proc needs --bg.")
        pipes: Any = {f"std{name}": subprocess.PIPE for name in ("out", "err") if name in options}
        sys.stdout.flush()
        if "bg" in options:
            with tempfile.TemporaryFile() as script:
                script.write(body.encode())
                script.seek(0)
                process = subprocess.Popen(command, stdin=script, **pipes)
            self._background = [*(p for p in self._background if p.poll() is None), process]
            results = {"proc": process, "out": process.stdout, "err": process.stderr}
            self.namespace.update({options[n]: results[n] for n in results if n in options})
            return
        done = subprocess.run(command, input=body.encode(), **pipes)
        for name in pipes:
            self.namespace[options[name[3:]]] = getattr(done, name).decode(errors="replace")
        if done.returncode and "no-raise-error" not in options:
            raise subprocess.CalledProcessError(done.returncode, command[0])

    def cell_bash(self, line: str, body: str) -> None:
        self.cell_script(f"bash {line}", body)

    def cell_sh(self, line: str, body: str) -> None:
        self.cell_script(f"sh {line}", body)

    def cell_writefile(self, line: str, body: str) -> None:
        options, rest = split_options("%%writefile", self.expand(line), "a append")
        path = _path(rest, "%%writefile [-a] FILE")
        verb = "Appending to" if options else "Overwriting"
        print(verb if os.path.exists(path) else "Writing", path)
        data = body.encode()
        with open(path, "ab" if options else "wb") as file:
            file.write(data)

    def line_cd(self, line: str) -> None:
        options, rest = split_options("%cd", self.expand(line), "q")
        try:
            here = os.getcwd()
        except FileNotFoundError:  # It has been removed, which is a reason to leave it.
            here = self._previous_folder
        os.chdir(self._previous_folder if rest == "-" else _path(rest or "~", "%cd FOLDER"))
        self._previous_folder = here
        if not options:
            print(os.getcwd())

    def line_pwd(self, line: str) -> str:
        split_options("%pwd", line, "")
        return os.getcwd()

    def line_env(self, line: str) -> Any:
        _, rest = split_options("%env", self.expand(line), "")
        name, *value = re.split(r"\s*=\s*|\s+", rest, maxsplit=1)
        if value:
            os.environ[name] = value[0]
            print(f"env: {name}={value[0]}")
            return None
        if name and name not in os.environ:
            raise UsageError(f"The environment has no variable {name}.")
        return os.environ[name] if name else dict(os.environ)

    def line_run(self, line: str) -> None:
        options, rest = split_options("%run", self.expand(line), "e G i m n t")
        arguments = _split_arguments(rest, expands="G" not in options)
        if not arguments:
            raise UsageError("Write %run [-i] FILE [ARGUMENTS], or %run -m MODULE.")
        if "m" in options and "i" in options:
            raise UsageError("%run takes -i or -m, but not both.")
        before, path = (sys.argv, sys.modules["__main__"]), os.path.expanduser(arguments[0])
        folder = os.path.dirname(os.path.abspath(path))
        own_name = path if "m" in options else os.path.splitext(os.path.basename(path))[0]
        name = own_name if "n" in options else "__main__"
        sys.argv = arguments
        sys.path.insert(0, folder)
        started = time.perf_counter(), time.process_time()
        try:
            if "m" in options:
                import runpy

                self._adopt(runpy.run_module(path, run_name=name, alter_sys=True))
            else:
                self._run_file(path if os.path.exists(path) else f"{path}.py", name, "i" in options)
        except SystemExit as error:
            if error.code and "e" not in options:
                raise
        finally:
            sys.argv, sys.modules["__main__"] = before
            if folder in sys.path:  # The program may have taken it out.
                sys.path.remove(folder)
            if "t" in options:
                _print_times(*started)

    def _run_file(self, path: str, name: str, shares_variables: bool) -> None:
        with open(path, "rb") as file:
            source = file.read()
        if path.endswith(".ipynb"):
            import json

            for cell in json.loads(source)["cells"]:
                if cell["cell_type"] == "code":
                    self.execute("".join(cell["source"]))
            return
        if not shares_variables:
            sys.modules["__main__"] = type(sys)("__main__")
        scope = self.namespace if shares_variables else vars(sys.modules["__main__"])
        own = {key: value for key, value in scope.items() if key in ("__file__", "__name__")}
        scope.update(__file__=path, __name__=name, __builtins__=builtins)
        try:
            exec(compile(source, os.path.abspath(path), "exec", dont_inherit=True), scope)
        finally:
            self._adopt(scope)
            if shares_variables:
                scope.pop("__file__", None)
                scope.update(own)

    def _adopt(self, scope: dict[str, Any]) -> None:
        self.namespace.update({name: scope[name] for name in scope if not name.startswith("__")})

    def any_time(self, line: str, body: str = "") -> Any:
        options, code = split_options("%time", line, "no-raise-error", is_code=not body)
        if body and code:
            raise UsageError("%%time takes no code on its own line.")
        started = time.perf_counter(), time.process_time()
        try:
            return self.execute(body or code)
        except Exception as error:
            if not options:
                raise
            return print(f"{type(error).__name__}: {error}")
        finally:
            _print_times(*started)

    def any_timeit(self, line: str, body: str = "") -> Any:
        import statistics
        import timeit

        options, code = split_options("%timeit", line, "c o q t n= p= r= v=", is_code=True)
        scope = self.namespace if self.scope is self.namespace else {**self.namespace, **self.scope}
        clock = time.process_time if "c" in options else time.perf_counter
        timer = timeit.Timer(body or code, code if body else "pass", clock, scope)
        loops, repeat = int(options.get("n") or timer.autorange()[0]), int(options.get("r", 7))
        timings = [total / loops for total in timer.repeat(repeat, loops)]
        average, stdev = statistics.mean(timings), statistics.pstdev(timings)
        if "q" not in options:
            runs = f"mean ± std. dev. of {repeat} runs, {loops:,} loops each"
            mean, spread = (_duration(each, int(options.get("p", 3))) for each in (average, stdev))
            print(f"{mean} ± {spread} per loop ({runs})")
        result = SimpleNamespace(average=average, stdev=stdev, timings=timings)
        vars(result).update(best=min(timings), worst=max(timings), loops=loops, repeat=repeat)
        if "v" in options:
            self.namespace[options["v"]] = result
        return result if "o" in options else None

    def any_prun(self, line: str, body: str = "") -> Any:
        import cProfile
        import pstats

        options, code = split_options("%prun", line, "q r D= l= s= T=", is_code=True)
        profile = cProfile.Profile()
        profile.runcall(self.execute, f"{code}\n{body}" if code and body else body or code)
        stats: Any = pstats.Stats(profile)
        own = os.path.dirname(os.path.dirname(self.execute.__code__.co_filename)) or "<"
        stats.stats = {key: row for key, row in stats.stats.items() if not key[0].startswith(own)}
        if "D" in options:
            stats.dump_stats(options["D"])
        # Each limit is a count of lines, a share of them, or a pattern.
        limits = [
            ast.literal_eval(limit) if re.fullmatch(r"\d+|0?\.\d+", limit) else limit
            for limit in options.get("l", "20").split("\n")
        ]
        stats.strip_dirs().sort_stats(*options.get("s", "tottime").split("\n"))
        if "T" in options:
            with open(options["T"], "w", encoding="utf-8") as stats.stream:
                stats.print_stats(*limits)
            stats.stream = sys.stdout
        if "q" not in options:
            stats.print_stats(*limits)
        return stats if "r" in options else None

    def cell_capture(self, line: str, body: str) -> None:
        import tempfile

        options, name = split_options("%%capture", line, "no-stdout no-stderr no-display", True)
        if name and not name.isidentifier():
            raise UsageError("Write %%capture [--no-stdout] [--no-stderr] [--no-display] [NAME].")
        captured, saved = CapturedOutput(), {}
        sys.stdout.flush()
        for fd, stream in ((1, "stdout"), (2, "stderr")):
            if f"no-{stream}" not in options:
                saved[stream] = fd, os.dup(fd), tempfile.TemporaryFile()  # noqa: SIM115
                os.dup2(saved[stream][2].fileno(), fd)
        try:
            self.execute_quietly(body, None if "no-display" in options else captured.outputs)
        finally:
            sys.stdout.flush()
            for stream, (fd, original, file) in saved.items():
                os.dup2(original, fd)
                os.close(original)
                with file:
                    file.seek(0)
                    setattr(captured, stream, file.read().decode(errors="replace"))
            if name:
                self.namespace[name] = captured

    def execute_quietly(self, source: str, bundles: list[Any] | None) -> None:
        self.execute(source)


def split_options(
    magic: str, line: str, known: str, anywhere: bool = False, *, is_code: bool = False
) -> tuple[dict[str, str], str]:
    """The leading options of `line`, and the rest. An option that is not `known` is refused.

    In `known`, "n=" takes a value; the values of a repeated option are joined by newlines. With
    `is_code` the rest is Python, which may start with a minus sign.
    """
    if anywhere:
        line = " ".join(sorted(line.split(), key=lambda word: not word.startswith("-")))
    flags = [name for name in known.split() if not name.endswith("=")]
    valued = "|".join(name[:-1] for name in known.split() if name.endswith("=")) or "(?!)"
    letters = "|".join(name for name in flags if len(name) == 1) or "(?!)"
    words = "|".join(name for name in flags if len(name) > 1) or "(?!)"
    pattern = re.compile(
        rf"(?:--(?P<word>{words})|-(?=\w)(?P<letters>(?:{letters})*)"
        rf"""(?:(?P<name>{valued})[ =]*(?P<value>"[^"]*"|'[^']*'|\S+))?)(?!\S)\s*"""
    )
    options: dict[str, str] = {}
    while found := pattern.match(line):
        options.update(dict.fromkeys(found["letters"] or filter(None, [found["word"]]), ""))
        if name := found["name"]:
            options[name] = "\n".join(
                filter(None, [options.get(name), found["value"].strip("'\"")])
            )
        line = line[found.end() :]
    if line.startswith("-- "):
        return options, line[3:].lstrip()
    if re.match(r"--?[\w-]+ +(?!(if|in|is|or|and|not)\b)\w" if is_code else r"--?\w", line):
        names = (name.rstrip("=") for name in known.split())
        listed = " ".join(f"-{name}" if len(name) == 1 else f"--{name}" for name in names)
        raise UsageError(
            f"{magic} has no option {line.split()[0]} here. It has {listed or 'none'}."
        )
    return options, line


def _script_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The options of `%%script`, which may stand anywhere, and the command that remains."""
    options, command, remaining = {}, [], iter(words)
    for word in remaining:
        name, _, value = word.removeprefix("--").partition("=")
        if word in ("--bg", "--no-raise-error"):
            options[name] = ""
        elif word.startswith("--") and name in ("out", "err", "proc"):
            options[name] = value or next(remaining, "")
            if not options[name].isidentifier():
                raise UsageError(f"--{name} needs the name of a variable.")
        else:
            command.append(word)
    return options, command or ["sh"]


def _split_arguments(text: str, expands: bool) -> list[str]:
    """Split as a shell does. With `expands`, `~` and patterns outside quotes are expanded too."""
    import glob

    arguments = shlex.split(text, comments=True)
    written = re.findall(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|\S)+""", text)
    expanded = arguments[:1]
    for argument, word in zip(arguments[1:], written[1:]):
        quoted = r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'"""
        pattern = re.sub(quoted, lambda found: glob.escape(shlex.split(found[0])[0]), word)
        if expands and word.startswith("~"):
            argument, pattern = os.path.expanduser(argument), os.path.expanduser(pattern)
        expanded += (expands and sorted(glob.glob(pattern))) or [argument]
    return expanded


def _shell_bindings(command: str) -> dict[str, tuple[int, int]]:
    """The names that a shell command binds, each with the span of its first binding.

    Inside that span the name has no value in the shell yet, as in `N=$N make`.
    """

    def blank(found: re.Match[str]) -> str:
        is_code = found["script"] or re.search(r"\$[({]|`", found["string"] or "")
        return found[0] if is_code else "." * len(found[0])

    text = _NO_COMMAND.sub(blank, command)
    spans: list[tuple[int, int, str]] = []

    def collect(pattern: str | re.Pattern[str], start: int, end: int) -> None:
        for found in re.finditer(pattern, text[start:end]):
            name = next(filter(None, found.groups()), "")
            spans.append((start + found.start(), start + found.end(), name))

    for found in _COMMAND.finditer(text):
        collect(_ASSIGNMENT, *found.span("assignments"))
        word, (start, end) = found["word"], found.span("rest")
        for words, pattern in _BINDING_COMMANDS.items():
            if word in words.split():
                # A loop's list is expanded before its variable is set.
                collect(pattern + (".*" if word in ("for", "select") else ""), start, end)
        spans += [(start, end, name) for name in _IMPLIED_NAMES.get(word, "").split()]
    for found in re.finditer(r"\(\((.*?)\)\)", text):
        collect(_ARITHMETIC_BINDING, *found.span(1))
    collect(r"\$\{(\w+):?=[^}]*\}", 0, len(text))
    return {name: (start, end) for start, end, name in sorted(spans, reverse=True)}


def _field(line: str, number: int | None) -> str:
    """A word of `line`, or "" if it has too few. With no number, the whole line."""
    words = line.split()
    return line if number is None else words[number] if -len(words) <= number < len(words) else ""


def _print_times(wall: float, processor: float) -> None:
    print(f"CPU times: total: {_duration(time.process_time() - processor)}")
    print(f"Wall time: {_duration(time.perf_counter() - wall)}")


def _path(text: str, usage: str) -> str:
    if not text:
        raise UsageError(f"Write {usage}.")
    is_quoted = text[0] in "'\"" or "\\ " in text
    return os.path.expanduser(shlex.split(text)[0] if is_quoted else text)


def _duration(seconds: float, digits: int = 3) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6)):
        if seconds >= size:
            return f"{float(f'{seconds / size:.{digits}g}'):.15g} {unit}"
    return f"{seconds * 1e9:.{digits}g} ns"
