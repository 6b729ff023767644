"""The rates as bars. There is no background, and the colours suit a light page and a dark one."""

import math
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from race.entrant import SYSTEMS
from race.figures import DELAY_MS, Figures
from race.systems import LIMITS, OURS
from race.tables import TITLES, UNITS, number

INK, OUR_COLOUR, LIMIT_COLOUR, PEER_COLOUR = "#787f88", "#2f81f7", "#8b949e", "#d9822b"
STYLE = {
    "font.size": 9,
    "text.color": INK,
    "ytick.labelcolor": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "teletensor",  # so that the same figures give the same file
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
}
Bars = dict[str, list[tuple[int, float]]]  # each system's delays and rates


def bars_of(figures: Figures, workload: str) -> Bars:
    bars = {
        system: [(x, rate) for x in (0, DELAY_MS) if (rate := figures.rate(workload, system, x))]
        for system in SYSTEMS
    }
    return dict(sorted(((k, v) for k, v in bars.items() if v), key=lambda item: -item[1][0][1]))


def height(bars: Bars) -> float:
    return sum(len(rates) + 0.5 for rates in bars.values())


def draw_panel(axes: Axes, workload: str, bars: Bars, rows: float) -> None:
    y, ticks = 0.0, []
    for system, rates in bars.items():
        colour = OUR_COLOUR if system in OURS else LIMIT_COLOUR if system in LIMITS else PEER_COLOUR
        ticks.append(y + (len(rates) - 1) / 2)
        for delay, rate in rates:
            fill = "none" if delay else colour
            bar = axes.barh(y, rate, 0.75, facecolor=fill, edgecolor=colour, linewidth=1)
            axes.bar_label(bar, [number(rate)], padding=3, fontsize=8)
            y += 1
        y += 0.5
    axes.set_yticks(ticks, [SYSTEMS[system].title for system in bars])
    title = f"{TITLES[workload]}, {UNITS[workload]}"
    axes.set_title(title, loc="left", x=-0.25, size=9, weight="bold")
    axes.set(xticks=[], ylim=(rows - 0.75, -0.75))
    axes.margins(x=0.2)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(figures: Figures, path: Path) -> None:
    panels = [(name, bars) for name in TITLES if (bars := bars_of(figures, name))]
    if not panels:
        raise SystemExit("no chart was written: none of its workloads was measured")
    pairs = [panels[2 * i : 2 * i + 2] for i in range(math.ceil(len(panels) / 2))]
    heights = [max(height(bars) for _, bars in pair) for pair in pairs]
    with matplotlib.rc_context(STYLE):
        inches = 9.5, 0.135 * sum(heights) + 0.35 * len(pairs) + 0.4
        figure = Figure(inches, layout="constrained")
        grid = figure.add_gridspec(len(pairs), 2, height_ratios=heights)
        for row, pair in enumerate(pairs):
            for column, panel in enumerate(pair):
                draw_panel(figure.add_subplot(grid[row, column]), *panel, heights[row])
        keys = [
            Patch(color=OUR_COLOUR, label="teletensor"),
            Patch(color=LIMIT_COLOUR, label="its limits"),
            Patch(color=PEER_COLOUR, label="its peers"),
            Patch(facecolor="none", edgecolor=INK, label=f"with {DELAY_MS} ms per round trip"),
        ]
        figure.legend(handles=keys, loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
