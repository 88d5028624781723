"""Plots an all-reduce's time against a straggler's rate, as an SVG on standard output.

The curves come from `unjam plan`, and the points from the JSON of slow_link.py.
"""

import argparse
import json
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from draw_trace import COLOURS, text

Point = tuple[float, float]

LEFT, TOP, WIDTH, HEIGHT = 60, 16, 520, 340
LOWEST_SHARE, LONGEST_TIME = 0.4, 2.2
SETTLED_CALLS = 3


def place(point: Point) -> Point:
    share, time = point
    return (
        LEFT + WIDTH * (share - LOWEST_SHARE) / (1 - LOWEST_SHARE),
        TOP + HEIGHT * (LONGEST_TIME - time) / (LONGEST_TIME - 0.95),
    )


def line(points: Sequence[Point], colour: str, dashes: str = "none") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    style = f'stroke="{colour}" stroke-width="1.5" stroke-dasharray="{dashes}" fill="none"'
    return f'<polyline points="{path}" {style}/>'


def dot(point: Point, colour: str, is_filled: bool) -> str:
    style = f'fill="{colour if is_filled else "none"}" stroke="{colour}" stroke-width="1.5"'
    return f'<circle cx="{point[0]:.1f}" cy="{point[1]:.1f}" r="{3 if is_filled else 6}" {style}/>'


def predict(command: str, results: dict[str, Any]) -> dict[str, list[Point]]:
    curves: dict[str, list[Point]] = {}
    for step in range(25):
        share = round(1 - step * (1 - LOWEST_SHARE) / 24, 3)
        options = f"--ranks {results['hosts']} --bytes {results['mebibytes']}M --slow 3={share}"
        words = [command, "plan", "all_reduce", "--json", *options.split()]
        plans = json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)
        for name, time in {**plans["candidates"], "lower bound": plans["lower_bound"]}.items():
            if time <= LONGEST_TIME:
                curves.setdefault(name, []).append((share, time))
    return curves


def measured(results: dict[str, Any], name: str) -> list[Point]:
    def settled(episode: dict[str, Any], key: str) -> float:
        return float(statistics.median(episode[key][-SETTLED_CALLS:]))

    episodes = results["episodes"]
    fault_free = settled(episodes[0], "unjam")
    return [(each["share"], settled(each, name) / fault_free) for each in episodes if each[name]]


def axes() -> list[str]:
    parts = []
    for tenths in range(10, 23, 2):
        ends = [place((share, tenths / 10)) for share in (LOWEST_SHARE, 1)]
        parts += [line(ends, "#e4e4e4"), text(LEFT - 8, ends[0][1] + 4, f"{tenths / 10}", "end")]
    for eighths in range(4, 9):
        parts.append(text(place((eighths / 8, 1))[0], TOP + HEIGHT + 16, f"{eighths}/8", "middle"))
    parts.append(text(LEFT + WIDTH / 2, TOP + HEIGHT + 36, "the straggler's rate", "middle"))
    title = text(-TOP - HEIGHT / 2, 16, "time over fault-free time", "middle")
    return [*parts, f'<g transform="rotate(-90)">{title}</g>']


def draw(command: str, results: dict[str, Any]) -> str:
    curves = predict(command, results)
    parts = axes()
    key_x, key_y = LEFT + WIDTH - 170, TOP + 14
    colours = {"ring": COLOURS[5], "optcc": COLOURS[2], "weighted": COLOURS[0]}
    for name in (*colours, "lower bound"):
        style = (colours[name], "none") if name in colours else ("black", "4 3")
        parts.append(line([place(point) for point in curves[name]], *style))
        parts.append(line([(key_x, key_y), (key_x + 24, key_y)], *style))
        parts.append(text(key_x + 32, key_y + 4, name))
        key_y += 18
    for name, label, colour, is_filled in (
        ("unjam", "measured, adapting", colours["weighted"], True),
        ("ring", "measured, ring", colours["ring"], True),
        ("gloo", "measured, Gloo", "#555555", False),
    ):
        parts += [dot(place(point), colour, is_filled) for point in measured(results, name)]
        parts += [dot((key_x + 12, key_y), colour, is_filled), text(key_x + 32, key_y + 4, label)]
        key_y += 18
    size = f'viewBox="0 0 {LEFT + WIDTH + 24} {TOP + HEIGHT + 46}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what slow_link.py --json wrote")
    parser.add_argument("--command", default="build/bin/unjam", help="the unjam command")
    arguments = parser.parse_args()
    try:
        print(draw(arguments.command, json.loads(arguments.results.read_text(encoding="utf-8"))))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.error(str(error))
    except (KeyError, IndexError, TypeError):
        parser.error(f"{arguments.results} is not what slow_link.py writes")


if __name__ == "__main__":
    main()
