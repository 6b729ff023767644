"""The figures as Markdown, beside their targets."""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from race.entrant import SYSTEMS
from race.figures import DELAY_MS, Figures, ratios
from race.programs import PROGRAMS

Row = list[str]
TITLES = {
    "roundtrip": "An op and its fetch",
    "chain": "Dependent ops",
    "train": "Training steps, op by op",
    "call": "Training steps, as a function",
    "formula": "Formula, op by op",
    "compiled": "Formula, as a function",
    "upload": "Upload",
    "download": "Download",
}
UNITS = {**dict.fromkeys(TITLES, "per second"), "upload": "MB/s", "download": "MB/s"}
FASTEST_PEER = "the fastest peer"


class Target(NamedTuple):
    """`least` bounds our speed over the other's, and `most` our time over the other's."""

    workload: str
    other: str
    least: float | None = None
    most: float | None = None
    delay: int = 0
    system: str = "teletensor"
    is_rough: bool = False


TARGETS = [
    Target("roundtrip", "grpc", most=1.5),
    Target("chain", FASTEST_PEER, 20),
    Target("chain", "numpy", 0.15, is_rough=True),
    Target("train", "numpy"),
    Target("train", "numpy", 0.7, delay=DELAY_MS),
    Target("call", "numpy", 0.9),
    Target("call", "numpy", delay=DELAY_MS),
    Target("formula", "numpy", 2.5),
    Target("compiled", "numpy", 2.5),
    Target("upload", "grpc", 0.85),
    Target("download", "grpc", 0.85),
    Target("upload", FASTEST_PEER, 2, system="embedded"),
    Target("download", FASTEST_PEER, 2, system="embedded"),
]


def number(x: float | None) -> str:
    """To three significant digits, and at most two decimals unless that would leave one digit."""
    if not x:
        return "" if x is None else "0"
    decimals = 2 - math.floor(math.log10(abs(x)))
    if decimals > 2:
        decimals -= 1
    return f"{round(x, decimals):,.{max(decimals, 0)}f}"


def spread(values: list[float]) -> str:
    if not values:
        return ""
    if len(values) == 1:
        return number(values[0])
    return f"{number(statistics.median(values))} ({number(min(values))}-{number(max(values))})"


def table(caption: str, head: Row, rows: list[Row], words: int = 1) -> str:
    """The first `words` columns are text. Empty columns are left out."""
    if not rows:
        return ""
    kept = [i for i in range(len(head)) if any(row[i] for row in rows)]
    rule = ["---" if i < words else "---:" for i in range(len(head))]
    lines = ("| " + " | ".join(row[i] for i in kept) + " |" for row in (head, rule, *rows))
    return f"{caption}\n\n" + "\n".join(lines)


def rates(figures: Figures, delay: int) -> str:
    rows = [
        [f"{title}, {UNITS[name]}", *(number(figures.rate(name, x, delay)) for x in SYSTEMS)]
        for name, title in TITLES.items()
    ]
    caption = f"With {delay} ms per round trip:" if delay else "With no delay:"
    head = ["Workload", *(kind.title for kind in SYSTEMS.values())]
    return table(caption, head, [row for row in rows if any(row[1:])])


def judged(
    title: str,
    against: str,
    values: list[float],
    least: float | None = None,
    most: float | None = None,
    is_rough: bool = False,
) -> Iterator[Row]:
    if not values:
        return
    median, target, is_met = statistics.median(values), "", True
    if least:
        target, is_met = f"{'about' if is_rough else 'at least'} {least:g}", median >= least
        is_met = is_met or (is_rough and median >= 0.9 * least)
    elif most:
        target, is_met = f"at most {most:g}", median <= most
    yield [title, against, spread(values), target, target and ("yes" if is_met else "**no**")]


def target_rows(figures: Figures) -> Iterator[Row]:
    for workload, other, least, most, delay, system, is_rough in TARGETS:
        name = figures.fastest_peer(workload, delay) if other == FASTEST_PEER else other
        if name:
            title = TITLES[workload] + (", embedded" if system == "embedded" else "")
            title += f", at {delay} ms" if delay else ""
            against = SYSTEMS[name].title + (f" ({other})" if name != other else "")
            ours = figures.rounds(workload, system, delay)
            theirs = figures.rounds(workload, name, 0 if name == "numpy" else delay)
            if most:
                yield from judged(title, f"time of {against}", ratios(ours, theirs), most=most)
            else:
                speeds = ratios(theirs, ours)
                yield from judged(title, f"speed of {against}", speeds, least, is_rough=is_rough)

    small, large = (figures.rounds(f"write-{size}", "teletensor") for size in ("small", "large"))
    yield from judged("`x[i] = v` in 1 GiB", "speed of the same in 40 kB", ratios(small, large))
    for system, whose, most in ("teletensor", "the server", 1.1), ("numpy", "NumPy", None):
        peaks = figures.rounds("formula", system, 0, 1, of="peak_mib")
        inputs = figures.rounds("formula", system, 0, 1, of="input_bytes")
        growth = ratios(peaks, [size / 2**20 for size in inputs])
        yield from judged(
            f"Formula, peak memory of {whose}", "size of the inputs", growth, most=most
        )
    first, baseline = (figures.rounds(name, "embedded") for name in ("first-result", "baseline"))
    against = "time to import grpcio and NumPy"
    yield from judged("A first embedded result", against, ratios(first, baseline), most=3)


def targets(figures: Figures) -> str:
    caption = "Each ratio is the median of the rounds' ratios, with their range:"
    head = ["Workload", "Over the", "Ratio", "Target", "Met"]
    shown = 3 if figures.is_quick else len(head)  # the targets are for the full sizes
    return table(caption, head[:shown], [row[:shown] for row in target_rows(figures)], words=2)


def odds_and_ends(figures: Figures) -> str:
    rows = [
        [title, number(1000 * seconds), target]
        for name, title, target in (
            ("import", "`import teletensor` after grpcio and NumPy, ms", "under 100"),
            ("first-result", "From starting Python to a first embedded result, ms", ""),
            ("baseline", "From starting Python to having imported grpcio and NumPy, ms", ""),
        )
        if (seconds := figures.median(name, "embedded"))
    ]
    if writes := figures.rate("write-large", "teletensor", 0):
        rows.append(["`x[i] = v` in 1 GiB, per second", number(writes), ""])
    return table("teletensor alone:", ["Measure", "Median", "Target"], rows)


def program_rows(figures: Figures, name: str) -> Iterator[Row]:
    for size in (1, 10):
        ours, local = (name, "teletensor", 0, size), (name, "numpy", 0, size)
        if inputs := figures.median(*ours, of="input_bytes"):
            yield [
                PROGRAMS[name].title + ("" if size == 1 else f", {size} times the size"),
                number(inputs / 2**20),
                number(figures.median(*local)),
                number(figures.median(*ours)),
                spread(ratios(figures.rounds(*local), figures.rounds(*ours))),
                number(figures.median(name, "teletensor", DELAY_MS, size)),
                f"{figures.median(*ours, of='round_trips'):.0f}",
                number(figures.median(*local, of="peak_mib")),
                number(figures.median(*ours, of="peak_mib")),
            ]


def programs(figures: Figures) -> str:
    head = ["Program", "Inputs, MiB", "NumPy, s", "teletensor, s", "Speed over NumPy's"]
    head += [f"At {DELAY_MS} ms, s", "Round trips", "NumPy's peak, MiB", "Server's peak, MiB"]
    rows = [row for name in PROGRAMS for row in program_rows(figures, name)]
    return table("Whole programs. A peak is above the idle process, inputs included:", head, rows)


def growth(figures: Figures) -> str:
    def factor(name: str, system: str, of: str) -> str:
        small, large = (figures.median(name, system, 0, size, of=of) for size in (1, 10))
        return number(large / small) if small and large else ""

    columns = [(system, of) for of in ("seconds", "peak_mib") for system in ("numpy", "teletensor")]
    rows = [[x.title, *(factor(name, *c) for c in columns)] for name, x in PROGRAMS.items()]
    head = ["Program", "NumPy's time", "teletensor's time", "NumPy's peak", "Server's peak"]
    caption = "By what factor they grow at ten times the size:"
    return table(caption, head, [row for row in rows if any(row[1:])])


def losses(figures: Figures) -> str:
    rows = []
    for name, title in TITLES.items():
        for delay in (0, DELAY_MS):
            # What goes through memory is the peer of the embedded server only.
            for system, apart in ("teletensor", ("torch-shm",)), ("embedded", ()):
                peer = figures.fastest_peer(name, delay, apart)
                ours = figures.rounds(name, system, delay)
                speeds = ratios(figures.rounds(name, peer, delay), ours) if peer else []
                if speeds and statistics.median(speeds) < 1:
                    case = title + (", embedded" if system == "embedded" else "")
                    case += f", at {delay} ms" if delay else ""
                    rows.append([case, SYSTEMS[peer].title, spread(speeds)])
    return table("Where a peer is faster:", ["Workload", "Peer", "Our speed over its"], rows, 2)


def page(figures: Figures) -> str:
    tables = [rates(figures, 0), rates(figures, DELAY_MS), targets(figures), losses(figures)]
    tables += [programs(figures), growth(figures), odds_and_ends(figures)]
    notes = "\n".join(f"- {note}" for note in figures.notes)
    return "\n\n".join(filter(None, [figures.machine, *tables, notes]))
