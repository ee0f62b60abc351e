"""The chart of the figures that have a peer and a target."""

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter


def draw(rows, path):
    rows = [row for row in reversed(rows) if row.ratio and row.target]
    figure = Figure(figsize=(10, 0.42 * len(rows) + 1), layout="constrained")
    axes = figure.subplots()
    places = range(len(rows))
    labels = [f"{row.work}\nbeside {row.peer}".replace("`", "") for row in rows]
    bars = axes.barh(places, [row.ratio for row in rows], color="#8fb8de", tick_label=labels)
    axes.bar_label(
        bars,
        [f"{row.ratio:.2f}" if row.ratio >= 0.1 else f"{row.ratio:.2g}" for row in rows],
        padding=-34,
        fontsize=8,
    )
    targets = [row.target for row in rows]
    axes.scatter(targets, places, marker="|", s=250, color="#b23a2e", label="target", zorder=3)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlabel="Recoil's cost as a share of the peer's (shorter is better)")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.tick_params(axis="y", labelsize=8)
    axes.set_xlim(left=min(row.ratio for row in rows) / 3)
    axes.legend(loc="lower right", framealpha=1)
    figure.savefig(path, dpi=100)
