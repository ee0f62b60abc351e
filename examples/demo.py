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
MISTAKE = 'wine.groupby("cultivar")["colour_intensity"].mean()'
TABLE = 'wine.groupby("cultivar")[["alcohol", "color_intensity", "flavanoids"]].mean().round(2)'
PLOT = """import matplotlib.pyplot as plt
for cultivar, rows in wine.groupby("cultivar"):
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
    ("Make a mistake", {"code": MISTAKE}, "error"),
    ("Fix it, and get a table", {"code": TABLE}, "ok"),
    ("Plot, and save the plot", {"code": PLOT}, "ok"),
    ("Crash the interpreter", {"code": CRASH}, "crashed"),
    ("Nothing was lost", {"code": "wine.shape"}, "ok"),
    ("Destroy the data, in memory and on disk", {"code": DESTROY}, "ok"),
    ("Take both back", {"action": "undo", "files": True}, "ok"),
    ("It is all there again", {"code": CHECK}, "ok"),
    ("Keep the work as a notebook", {"action": "export", "path": "wine.ipynb"}, "ok"),
]


async def show_step(client, title, arguments, expected):
    tool = "python" if "code" in arguments else "session"
    print(f"\n# {title}")
    print(textwrap.indent(arguments.get("code", f"session({arguments})"), ">>> "))
    result = await client.call_tool(tool, {**arguments, "wait": 120})
    for block in result.content:
        lines = block.text.splitlines() if block.type == "text" else [f"<{block.mime_type}>"]
        print("\n".join(lines if len(lines) <= 10 else [*lines[:3], "  ...", *lines[-2:]]))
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
