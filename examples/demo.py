"""Drive a real Recoil server as an agent would, on the wine data that scikit-learn ships."""

import asyncio
import shlex
import sys
import textwrap
from pathlib import Path

import mcp

LOAD = """from sklearn.datasets import load_wine
wine = load_wine(as_frame=True).frame.rename(columns={"target": "cultivar"})
wine.to_csv("wine.csv", index=False)
print(wine.shape)"""
# The cultivars are numbered from 0, so this drops the first one without a word.
MISTAKE = 'named = wine.assign(cultivar=wine.cultivar.map({1: "A", 2: "B", 3: "C"})).dropna()'
CORRECTION = 'named = wine.assign(cultivar=wine.cultivar.map({0: "A", 1: "B", 2: "C"})).dropna()'
TABLE = 'named.groupby("cultivar")[["alcohol", "color_intensity", "flavanoids"]].mean().round(2)'
PLOT = """import matplotlib.pyplot as plt
for cultivar, rows in named.groupby("cultivar"):
    plt.scatter(rows.flavanoids, rows.color_intensity, label=f"cultivar {cultivar}")
plt.xlabel("flavanoids"); plt.ylabel("colour intensity"); plt.legend()
plt.savefig("wine.png")"""
CRASH = "import ctypes\nctypes.string_at(0)"
DESTROY = 'wine = wine.head(0)\nwine.to_csv("wine.csv", index=False)'
CHECK = """import pandas as pd
assert wine.shape == pd.read_csv("wine.csv").shape == (178, 14)
wine.shape"""

# What the step shows, the tool's arguments, and the status that it should end with.
STEPS = [
    ("Load the data", {"code": LOAD}, "ok"),
    ("Name the cultivars, with a mistake that raises nothing", {"code": MISTAKE}, "ok"),
    ("Compare them", {"code": TABLE}, "ok"),
    ("Plot, and save the plot", {"code": PLOT}, "ok"),
    ("Crash the interpreter", {"code": CRASH}, "crashed"),
    ("Nothing was lost", {"code": "wine.shape"}, "ok"),
    ("Destroy the data, in memory and on disk", {"code": DESTROY}, "ok"),
    ("Take both back", {"action": "undo", "files": True}, "ok"),
    ("It is all there again", {"code": CHECK}, "ok"),
    ("Notice, much later, that wines are missing", {"code": "len(named), len(wine)"}, "ok"),
    ("Correct cell 2, and see what that changes", {"code": CORRECTION, "replace": 2}, "ok"),
    (
        "Keep the work as a notebook, without the mistake",
        {"action": "export", "path": "wine.ipynb"},
        "ok",
    ),
]


def as_typed(tool, arguments):
    if list(arguments) == ["code"]:
        return arguments["code"]
    return f"{tool}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"


async def show_step(client, title, arguments, expected):
    tool = "python" if "code" in arguments else "session"
    print(f"\n# {title}")
    print(textwrap.indent(as_typed(tool, arguments), ">>> "))
    result = await client.call_tool(tool, arguments)
    while result.meta["recoil"]["status"] == "running":
        result = await client.call_tool("python", {})
    for block in result.content:
        lines = block.text.splitlines() if block.type == "text" else [f"<{block.mime_type}>"]
        print("\n".join(lines))
    return result.meta["recoil"]["status"] == expected


async def main(project):
    project.mkdir(exist_ok=True)
    home = project.with_name(f"{project.name}-recoil")
    server = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "recoil", "serve", "--project", str(project), "--python", sys.executable],
        env={"RECOIL_HOME": str(home)},
    )
    async with mcp.Client(server) as client:
        as_expected = [await show_step(client, *step) for step in STEPS]
    if not all(as_expected):
        sys.exit("\nA step did not end as it should. `recoil doctor` may say why.")
    print(f"\nThe plot and the notebook are in {project}")
    page = f"RECOIL_HOME={shlex.quote(str(home))} {shlex.quote(sys.executable)} -m recoil ui"
    print(f"See this session in your browser: {page}")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1] if sys.argv[1:] else "demo-output").resolve()))
