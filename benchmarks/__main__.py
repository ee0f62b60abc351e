"""Run benchmarks, and print their figures as a Markdown table."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.chart import draw

USUAL = ("cells", "templates", "checkpoints")
OTHERS = ("scaling", "install", "code_mode", "load", "cluster")


def figure(value, unit=""):
    return (f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}").strip()


def line(row):
    peer = "" if row.peer_value is None else figure(row.peer_value, row.unit)
    ratio = f"{row.ratio:.3g}" if row.ratio else ""
    target = "" if row.target is None else f"≤ {figure(row.target)}" + " (missed)" * (not row.met)
    return (
        f"| {row.work} | {figure(row.value, row.unit)} | {row.peer} | {peer} | {ratio} | {target} |"
    )


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(USUAL + OTHERS)}, or all")
    parser.add_argument("--chart", type=Path, help="also draw the ratios into this image")
    arguments = parser.parse_args()
    names = USUAL + OTHERS if arguments.names == ["all"] else arguments.names or USUAL
    if unknown := set(names) - {*USUAL, *OTHERS}:
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    print("| Work | Recoil | Beside | Its figure | Ratio | Target |\n|---|---|---|---|---|---|")
    rows = []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            for row in import_module(f"benchmarks.{name}").run(Path(scratch).resolve()):
                rows.append(row)
                print(line(row), flush=True)
    if arguments.chart:
        draw(rows, arguments.chart)


main()
