"""Draws a trace of UNJAM_TRACE as an SVG: a row for each rank, and a colour for each group."""

import argparse
import json
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f3c8d", "#8c8c00"]
LEFT, WIDTH, ROW, TOP = 56, 780, 30, 8


@dataclass(frozen=True)
class Run:
    rank: int
    group: str
    begin_us: float
    end_us: float
    stalled: bool


def read_runs(path: Path) -> list[Run]:
    return [
        Run(
            event["pid"],
            event["name"].split(" on ", 1)[1],
            event["ts"],
            event["ts"] + event["dur"],
            event["args"]["end"] == "stalled",
        )
        for event in json.loads(path.read_text(encoding="utf-8"))
        if event.get("cat") == "run"
    ]


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.0f}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def draw(runs: list[Run], begin_us: float, length_us: float) -> str:
    def x_of(time_us: float) -> float:
        return LEFT + WIDTH * min(max((time_us - begin_us) / length_us, 0), 1)

    runs = [run for run in runs if x_of(run.end_us) > x_of(run.begin_us)]
    ranks = sorted({run.rank for run in runs})
    groups = sorted({run.group for run in runs})
    colour = {group: COLOURS[i % len(COLOURS)] for i, group in enumerate(groups)}
    parts = [text(4, TOP + ROW * i + 20, f"rank {rank}") for i, rank in enumerate(ranks)]
    for run in runs:
        y = TOP + ROW * ranks.index(run.rank)
        left, right = x_of(run.begin_us), x_of(run.end_us)
        parts.append(box(left, y + 6, right - left, ROW - 10, colour[run.group]))
        if run.stalled and run.end_us <= begin_us + length_us:
            parts.append(box(right - 0.5, y + 1, 1, ROW - 5, "black"))

    y = TOP + ROW * len(ranks) + 14
    for tick in range(5):
        parts.append(text(LEFT + WIDTH * tick / 4, y, f"{length_us * tick / 4:.0f} µs", "middle"))
    for i, group in enumerate(groups):
        x, line = LEFT + WIDTH / 4 * (i % 4), y + 22 + 18 * (i // 4)
        parts += [box(x, line - 10, 12, 12, colour[group]), text(x + 17, line, group)]
    width, height = LEFT + WIDTH + 34, y + 16 + 18 * ((len(groups) + 3) // 4)
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
    head += 'font-family="sans-serif" font-size="12">'
    return "\n".join([head, box(0, 0, width, height, "white"), *parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--from-us", type=float, default=0, help="counted from the first run")
    parser.add_argument("--length-us", type=float, help="default: until the last run ends")
    arguments = parser.parse_args()
    try:
        runs = read_runs(arguments.trace)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        sys.exit(f"{arguments.trace} is no trace of Unjam's: {error}")
    if not runs:
        sys.exit(f"{arguments.trace} has no runs")
    begin_us = min(run.begin_us for run in runs) + arguments.from_us
    length_us = arguments.length_us or max(run.end_us for run in runs) - begin_us
    if length_us <= 0:
        parser.error("that part of the trace is empty")
    print(draw(runs, begin_us, length_us))


if __name__ == "__main__":
    main()
