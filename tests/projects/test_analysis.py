import ast

from hypothesis import given
from hypothesis import strategies as st

from recoil.projects.analysis import Function
from recoil.projects.outline import outline
from recoil.projects.tool_runner import ProjectRequest

RISKY = '''\
import os, subprocess

class Runner:
    @staticmethod
    async def run(command):
        """def not_this():
class NorThis:"""
        if command:
            subprocess.call(command, shell=True)  # noqa

def compute(text):
    open("ran", "w")
    return eval(text)
compute("1")
'''


async def test_a_snippet_gives_structured_findings_and_is_not_run(runtime, project):
    analysis = await runtime._core.projects.analyze(project, ProjectRequest(code=RISKY))
    assert [(f.code, f.line) for f in analysis.security] == [("S602", 9), ("S307", 13)]
    assert [(f.code, f.line) for f in analysis.style] == [("E401", 1), ("F401", 1)]
    assert analysis.complexity == {
        "snippet.py": [
            Function("run", 2, 5, 9, "method"),
            Function("compute", 1, 11, 13, "function"),
        ]
    }
    assert list(project.iterdir()) == []


async def test_files_are_analysed_whatever_rules_the_project_chose(folder):
    branches = "".join(f"    if n == {n}:\n        return {n}\n" for n in range(11))
    folder.fill(
        {
            "ruff.toml": 'fix = true\nextend-exclude = ["old"]\nlint.ignore = ["S"]\n',
            "a.py": "\ufeff" + RISKY.replace("\n", "\r\n"),
            "b.py": f"def pick(n):\n{branches}",
            "old/a.py": RISKY,
            "c.py": "def broken(:\n",
            "tests/test_a.py": "assert True\n",
        }
    )
    reply = await folder.project("analyze")
    assert reply.status == "ok"
    for finding in (
        "Security: 2 findings\na.py:9:13: S602",
        "Complexity: 1 of 3 functions above 10\nb.py:1-23: function pick has complexity 12",
        "a.py:5-9: method run has complexity 2",
        "a.py:1:8: F401",
        "c.py:1:12: invalid-syntax",
    ):
        assert finding in reply.text


async def test_syntax_newer_than_the_servers_python_is_analysed(folder):
    reply = await folder.project("analyze", code="def first[T](x: T) -> T:\n\n    return x\n")
    assert "snippet.py:1-3: function first" in reply.text
    assert "invalid-syntax" not in reply.text


def nest(heading, blocks):
    return [heading, *(f"  {line}" for block in blocks for line in block)]


LEAVES = st.sampled_from([["pass"], ["x = '''\ndef f():'''", "# c", ""], ["def g(): (\n1)"]])
HEADINGS = st.sampled_from(["def f():", "async def f(\n):", "class A:", "if x:"])
BLOCKS = st.recursive(
    LEAVES, lambda b: st.builds(nest, HEADINGS, st.lists(b, min_size=1, max_size=3)), max_leaves=12
)


@given(BLOCKS, st.sampled_from(["\n", "\r\n", "\r"]))
def test_definitions_end_where_pythons_parser_says(lines, line_end):
    source = line_end.join(lines)
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]
    ends = {line: found.endline for line, found in outline(source.encode()).items()}
    assert ends == {node.lineno: node.end_lineno for node in nodes}
