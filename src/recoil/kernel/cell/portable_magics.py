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


class UsageError(Exception):
    """A magic was misused. It is shown in one line, with no traceback."""


class ShellOutput(list):  # type: ignore[type-arg]
    n = property("\n".join)
    s = property(" ".join)
    l = property(list)  # noqa: E741


class CapturedOutput:
    def __init__(self) -> None:
        self.stdout = self.stderr = ""
        self.outputs: list[Any] = []

    def show(self) -> None:
        print(self.stdout + self.stderr, end="")
        for bundle in self.outputs:
            vars(builtins)["display"](bundle, raw=True)

    __call__ = show


class PortableMagics:
    """Has the methods of IPython's shell that its transformer writes calls to.

    `line_NAME` is `%NAME`, `cell_NAME` is `%%NAME`, and `any_NAME` is both.
    """

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = self.scope = namespace
        self._previous_folder = os.curdir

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
            raise UsageError(f"There is no {sign}{name} here. {self.alternative_to(name)}")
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

    def expand(self, text: str) -> str:
        """Fill in `{expression}` and `$name`. If one fails, all are left to the shell."""

        def fill(found: re.Match[str]) -> str:
            is_quoted = text.count("'", found.end()) % 2
            if found["name"] and is_quoted:
                return found[0]
            code = found["name"] or found["code"]
            return str(eval(code, self.namespace, self.scope)) if code else found[0][0]

        try:
            return re.sub(r"\{\{|\}\}|\$\$|\$(?P<name>\w[\w.]*)|\{(?P<code>[^{}]+)\}", fill, text)
        except Exception:
            return text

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
        done = subprocess.run(self.expand(command), shell=True, executable=shell, **streams)
        self.note_exit(done.returncode)
        return done

    def note_exit(self, status: int) -> None:
        vars(builtins)["_exit_code"] = status

    def cell_script(self, line: str, body: str) -> None:
        import subprocess

        command, *words = shlex.split(self.expand(line)) or ["sh"]
        options, rest = _options(shlex.join(words), "no-raise-error out= err=")
        pipes: Any = {f"std{name}": subprocess.PIPE for name in ("out", "err") if name in options}
        sys.stdout.flush()
        done = subprocess.run([command, *shlex.split(rest)], input=body.encode(), **pipes)
        for name in pipes:
            self.namespace[options[name[3:]]] = getattr(done, name).decode(errors="replace")
        if done.returncode and "no-raise-error" not in options:
            raise subprocess.CalledProcessError(done.returncode, command)

    def cell_bash(self, line: str, body: str) -> None:
        self.cell_script(f"bash {line}", body)

    def cell_sh(self, line: str, body: str) -> None:
        self.cell_script(f"sh {line}", body)

    def cell_writefile(self, line: str, body: str) -> None:
        options, rest = _options(self.expand(line), "a append")
        path = _path(rest, "%%writefile [-a] FILE")
        verb = "Appending to" if options else "Overwriting"
        print(verb if os.path.exists(path) else "Writing", path)
        data = body.encode()
        with open(path, "ab" if options else "wb") as file:
            file.write(data)

    def line_cd(self, line: str) -> None:
        options, rest = _options(self.expand(line), "q")
        try:
            here = os.getcwd()
        except FileNotFoundError:  # It has been removed, which is a reason to leave it.
            here = self._previous_folder
        os.chdir(self._previous_folder if rest == "-" else _path(rest or "~", "%cd FOLDER"))
        self._previous_folder = here
        if not options:
            print(os.getcwd())

    def line_pwd(self, line: str) -> str:
        return os.getcwd()

    def line_env(self, line: str) -> Any:
        name, *value = re.split(r"\s*=\s*|\s+", self.expand(line), maxsplit=1)
        if value:
            os.environ[name] = value[0]
            print(f"env: {name}={value[0]}")
            return None
        if name and name not in os.environ:
            raise UsageError(f"The environment has no variable {name}.")
        return os.environ[name] if name else dict(os.environ)

    def line_run(self, line: str) -> None:
        options, rest = _options(self.expand(line), "i m")
        arguments = shlex.split(rest, comments=True)
        if not arguments:
            raise UsageError("Write %run [-i] FILE [ARGUMENTS], or %run -m MODULE.")
        before, path = (sys.argv, sys.modules["__main__"]), os.path.expanduser(arguments[0])
        folder = os.path.dirname(os.path.abspath(path))
        sys.argv = arguments
        sys.path.insert(0, folder)
        try:
            if "m" in options:
                import runpy

                self._adopt(runpy.run_module(path, run_name="__main__", alter_sys=True))
            else:
                self._run_file(path if os.path.exists(path) else f"{path}.py", "i" in options)
        except SystemExit as error:
            if error.code:
                raise
        finally:
            sys.argv, sys.modules["__main__"] = before
            if folder in sys.path:  # The program may have taken it out.
                sys.path.remove(folder)

    def _run_file(self, path: str, shares_variables: bool) -> None:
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
        own_file = {name: value for name, value in scope.items() if name == "__file__"}
        scope.update(__file__=path, __builtins__=builtins)
        try:
            exec(compile(source, os.path.abspath(path), "exec", dont_inherit=True), scope)
        finally:
            self._adopt(scope)
            if shares_variables:
                scope.pop("__file__", None)
                scope.update(own_file)

    def _adopt(self, scope: dict[str, Any]) -> None:
        self.namespace.update({name: scope[name] for name in scope if not name.startswith("__")})

    def any_time(self, line: str, body: str = "") -> Any:
        wall, processor = time.perf_counter(), time.process_time()
        try:
            return self.execute(body or line)
        finally:
            print(f"CPU times: total: {_duration(time.process_time() - processor)}")
            print(f"Wall time: {_duration(time.perf_counter() - wall)}")

    def any_timeit(self, line: str, body: str = "") -> Any:
        import statistics
        import timeit

        options, code = _options(line, "o q n= r=")
        scope = self.namespace if self.scope is self.namespace else {**self.namespace, **self.scope}
        timer = timeit.Timer(body or code, code if body else "pass", globals=scope)
        loops, repeat = int(options.get("n") or timer.autorange()[0]), int(options.get("r", 7))
        timings = [total / loops for total in timer.repeat(repeat, loops)]
        average, stdev = statistics.mean(timings), statistics.pstdev(timings)
        if "q" not in options:
            runs = f"mean ± std. dev. of {repeat} runs, {loops:,} loops each"
            print(f"{_duration(average)} ± {_duration(stdev)} per loop ({runs})")
        result = SimpleNamespace(average=average, stdev=stdev, timings=timings)
        vars(result).update(best=min(timings), worst=max(timings), loops=loops, repeat=repeat)
        return result if "o" in options else None

    def any_prun(self, line: str, body: str = "") -> Any:
        import cProfile
        import pstats

        options, code = _options(line, "q r l= s=")
        profile = cProfile.Profile()
        profile.runcall(self.execute, body or code)
        stats: Any = pstats.Stats(profile)
        own = os.path.dirname(os.path.dirname(self.execute.__code__.co_filename)) or "<"
        stats.stats = {key: row for key, row in stats.stats.items() if not key[0].startswith(own)}
        limit = options.get("l", "20")
        stats.strip_dirs().sort_stats(options.get("s", "tottime"))
        if "q" not in options:
            stats.print_stats(int(limit) if limit.isdigit() else limit)
        return stats if "r" in options else None

    def cell_capture(self, line: str, body: str) -> None:
        import tempfile

        options, name = _options(line, "no-stdout no-stderr no-display")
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


def _options(line: str, known: str) -> tuple[dict[str, str], str]:
    """The leading options of `line`, and the rest. In `known`, "n=" takes a value."""
    options = {}
    pattern = "|".join(
        rf"({name[:-1]})[ =]*(\S+)" if name.endswith("=") else rf"({name})()(?!\S)"
        for name in known.split()
    )
    while found := re.match(rf"--?(?:{pattern})\s*", line):
        name, value = (group for group in found.groups() if group is not None)
        options[name], line = value, line[found.end() :]
    return options, line


def _path(text: str, usage: str) -> str:
    if not text:
        raise UsageError(f"Write {usage}.")
    is_quoted = text[0] in "'\"" or "\\ " in text
    return os.path.expanduser(shlex.split(text)[0] if is_quoted else text)


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6)):
        if seconds >= size:
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"
    return f"{seconds * 1e9:.3g} ns"
