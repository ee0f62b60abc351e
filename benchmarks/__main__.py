"""Run benchmarks, and print their figures as a Markdown table: each a range over the runs."""

import argparse
import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.chart import draw

USUAL = ("cells", "templates", "checkpoints")
_NOT_BENCHMARKS = {"__main__", "chart", "harness", "peers", "release", "suites"}
ALL = [
    m.name for m in pkgutil.iter_modules([Path(__file__).parent]) if m.name not in _NOT_BENCHMARKS
]


def span(values, unit=""):
    if None in values:
        return ""
    ends = [f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in (min(values), max(values))]
    return f"{' to '.join(dict.fromkeys(ends))} {unit}".strip()


def line(runs):
    """`runs` has the same row of each run."""
    row, missed = runs[0], sum(not each.met for each in runs)
    target = "" if row.target is None else f"≤ {row.target:.3g}"
    if missed:
        target += ", **missed**" if missed == len(runs) else f", missed in {missed} of {len(runs)}"
    value, peer = (
        span([r.value for r in runs], row.unit),
        span([r.peer_value for r in runs], row.unit),
    )
    ratio = span([each.ratio for each in runs])
    return f"| {row.work} | {value} | {row.peer} | {peer} | {ratio} | {target} |"


def run_once(name):
    with tempfile.TemporaryDirectory() as scratch:
        return list(import_module(f"benchmarks.{name}").run(Path(scratch).resolve()))


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(ALL)}, or all")
    parser.add_argument("--runs", type=int, default=3, help="how often to run each (3)")
    parser.add_argument("--chart", type=Path, help="also draw the ratios into this image")
    arguments = parser.parse_args()
    names = ALL if arguments.names == ["all"] else arguments.names or USUAL
    if unknown := set(names) - set(ALL):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    print("| Work | Recoil | Beside | Its figure | Ratio | Target |\n|---|---|---|---|---|---|")
    worst = []
    for name in names:
        for runs in zip(*(run_once(name) for _ in range(arguments.runs)), strict=True):
            worst.append(max(runs, key=lambda row: row.ratio or 0))
            print(line(runs), flush=True)
    if arguments.chart:
        draw(worst, arguments.chart)


main()
