"""Run benchmarks, and print their figures as a Markdown table: each a range over the runs."""

import argparse
import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path

USUAL = ("cells", "launch")
_NOT_BENCHMARKS = {"__main__", "harness", "peers", "suites"}
ALL = [
    m.name for m in pkgutil.iter_modules([Path(__file__).parent]) if m.name not in _NOT_BENCHMARKS
]


def span(values, unit=""):
    if None in values:
        return ""
    ends = [f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in (min(values), max(values))]
    return f"{' to '.join(dict.fromkeys(ends))} {unit}".strip()


def line(runs):
    """One line of the table. `runs` has the same row from each run."""
    row = runs[0]
    value, peer = (
        span([r.value for r in runs], row.unit),
        span([r.peer_value for r in runs], row.unit),
    )
    ratio = span([each.ratio for each in runs])
    return f"| {row.work} | {value} | {row.peer} | {peer} | {ratio} |"


def run_once(name):
    with tempfile.TemporaryDirectory() as scratch:
        return list(import_module(f"benchmarks.{name}").run(Path(scratch).resolve()))


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(ALL)}, or all")
    parser.add_argument("--runs", type=int, default=3, help="how often to run each (3)")
    arguments = parser.parse_args()
    names = ALL if arguments.names == ["all"] else arguments.names or USUAL
    if unknown := set(names) - set(ALL):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")
    print("| Work | Recoil | Beside | Its figure | Ratio |\n|---|---|---|---|---|")
    for name in names:
        for runs in zip(*(run_once(name) for _ in range(arguments.runs)), strict=True):
            print(line(runs), flush=True)


main()
