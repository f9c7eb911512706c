"""usage: python3 tests/bench/plot.py results.json > plot.svg

Draws the `throughput` workload's medians as bars."""

import json
import sys
from html import escape
from itertools import groupby
from pathlib import Path

WIDTH, LABELS, BARS, ROW = 820, 330, 420, 22
COLOURS = {"llama-server": "#8a93a3", "roomd": "#3b6fc9", "bare": "#c9ced6"}


def text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'


def draw(report):
    rows = [row for row in report["results"] if row["metric"] == "tok/s"]
    scale = BARS / max(row["median"] for row in rows)
    hardware = report["hardware"].partition(" (")[0]
    yield text(10, 22, f"Total tokens a second on {hardware}", 'font-weight="bold" font-size="15"')
    y = 30
    for case, group in groupby(rows, lambda row: row["case"]):
        y += ROW + 6
        yield text(10, y, case, 'font-weight="bold"')
        for row in sorted(group, key=lambda row: row["median"]):
            y += ROW
            width = row["median"] * scale
            colour = COLOURS[row["server"].split()[0]]
            yield text(LABELS - 8, y, row["server"], 'text-anchor="end"')
            size = f'width="{width:.0f}" height="17"'
            yield f'<rect x="{LABELS}" y="{y - 13}" {size} fill="{colour}"/>'
            yield text(LABELS + width + 6, y, f"{row['median']:,.0f}")


shapes = list(draw(json.loads(Path(sys.argv[1]).read_text())))
height = 45 + sum(ROW if "<rect" in each else (ROW + 6) * ('"bold">' in each) for each in shapes)
print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"', end=" ")
print('font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="white"/>')
print(*shapes, "</svg>", sep="\n")
