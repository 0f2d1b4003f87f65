#!/usr/bin/env python3
"""Draws the headline ratios of docs/speed.csv, or of what `scant_bench --csv` prints, as an SVG bar chart."""

from __future__ import annotations

import argparse
import csv
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

DEFAULT_WORKS = {
    "nvfp4": "NVFP4",
    "mxfp4": "MXFP4",
    "fp8-row": "FP8 per row",
    "int8-row": "int8 per row",
    "gptq2": "GPTQ, 2 bits",
    "gptq4": "GPTQ, 4 bits",
    "gptq8": "GPTQ, 8 bits",
}
INT8_WORKS = {f"{work}-a8": name for work, name in DEFAULT_WORKS.items() if work != "fp8-row"}
SECTIONS = {"Default precision": DEFAULT_WORKS, "int8 activations": INT8_WORKS}
WORKS = DEFAULT_WORKS | INT8_WORKS
# The lines of the chart from the top: each section's heading, and then its works.
LINES = [line for heading, works in SECTIONS.items() for line in (heading, *works)]
ROWS = {"1": "1 row", "16": "16 rows", "512": "512 rows"}
TITLE = "Speed against the fastest peer"

# Mid tones, which read on white and on GitHub's near-black alike: an image cannot rely on knowing the page's theme.
INK, FASTER, SLOWER = "#727c87", "#4493f8", "#db6d28"
WIDTH, LABELS, AFTER_BAR, PITCH, BAR = 800, 120, 72, 22, 15


class ReportError(Exception):
    pass


@dataclass(frozen=True)
class Bar:
    ratio: float
    busy: bool


Bars = dict[tuple[str, str], Bar]


def read_bars(text: str, isa: str) -> Bars:
    """The lowest ratio of each work and number of rows."""
    bars: Bars = {}
    table = csv.DictReader(text.splitlines())
    for row in table:
        work, m = row.get("work"), row.get("m")
        if work not in WORKS or m not in ROWS or row.get("isa") != isa:
            continue
        where = f"line {table.line_num}: {work} at {ROWS[m]}"
        ratio, note = row.get("ratio"), row.get("note")
        if ratio is None or note is None or None in row:
            raise ReportError(f"{where} does not have one cell for each column")
        if note == "wrong result":
            raise ReportError(f"{where} gave a wrong result, so its speed counts for nothing")
        if not re.fullmatch(r"\d{1,6}(\.\d+)?", ratio):
            hint = "" if ratio else "; it needs both scant and a peer (bench/run.sh --install-peers)"
            raise ReportError(f'{where} has the ratio "{ratio}", but needs one such as 1.50{hint}')
        old = bars.get((work, m), Bar(float(ratio), False))
        bars[work, m] = Bar(min(old.ratio, float(ratio)), old.busy or note == "busy")
    if not bars:
        raise ReportError(f'no row has a ratio for the isa "{isa}"; give what `scant_bench --csv` prints')
    if missing := [f"{work} at {ROWS[m]}" for work in WORKS for m in ROWS if (work, m) not in bars]:
        raise ReportError(f"there is no ratio for {', '.join(missing)}")
    return bars


def label(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}"{style and " "}{style}>{escape(text)}</text>'


def draw_panel(bars: Bars, m: str, left: float, top: int, unit: float) -> Iterator[str]:
    yield label(left, top, ROWS[m], 'font-weight="600"')
    for work in WORKS:
        bar, y = bars[work, m], top + 12 + LINES.index(work) * PITCH
        fill = FASTER if bar.ratio >= 1 else SLOWER
        yield f'<rect x="{left:.1f}" y="{y}" width="{bar.ratio * unit:.1f}" height="{BAR}" fill="{fill}"/>'
        yield label(left + max(bar.ratio, 1) * unit + 5, y + 12, f"{bar.ratio:.2f}x" + "†" * bar.busy)
    x, bottom = left + unit, top + 8 + len(LINES) * PITCH
    yield f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{top + 7}" y2="{bottom}" stroke="{INK}" stroke-width="1.5"/>'
    yield label(x, bottom + 14, "1x", 'text-anchor="middle"')


def draw(bars: Bars, subtitle: str) -> str:
    lines = textwrap.wrap(subtitle, 105)
    parts = [label(0, 18, TITLE, 'font-size="17" font-weight="600"')]
    parts += [label(0, 39 + 18 * i, line) for i, line in enumerate(lines)]
    top = 52 + 18 * len(lines)
    for i, line in enumerate(LINES):
        parts.append(
            label(0, top + 24 + i * PITCH, WORKS.get(line, line), "" if line in WORKS else 'font-weight="600"')
        )

    # The panels share one scale, and each is as wide as its longest bar.
    spans = {m: max(1, *(bars[work, m].ratio for work in WORKS)) for m in ROWS}
    unit = (WIDTH - LABELS - AFTER_BAR * len(ROWS)) / sum(spans.values())
    left = float(LABELS)
    for m, span in spans.items():
        parts += draw_panel(bars, m, left, top, unit)
        left += span * unit + AFTER_BAR

    note = "Each bar is the lowest ratio among the shapes that were timed."
    if any(bar.busy for bar in bars.values()):
        note += " † Another process ran, which tends to flatter scant."
    height = top + 52 + len(LINES) * PITCH
    parts.append(label(0, height - 6, note, 'font-size="12"'))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        f'role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([head, f"<title>{TITLE}</title>", *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="a CSV file")
    parser.add_argument("svg", type=Path, help="the .svg file to write")
    parser.add_argument("--subtitle", default="", help="such as the machine and the peers")
    parser.add_argument("--isa", default="best", help="draw the rows that were timed with this --isa")
    args = parser.parse_args()
    if args.svg.suffix.lower() != ".svg":
        parser.error(f'svg is "{args.svg}", but must end in .svg')
    try:
        bars = read_bars(args.report.read_text(encoding="utf-8-sig"), args.isa)
        args.svg.write_text(draw(bars, args.subtitle), encoding="utf-8")
    except UnicodeDecodeError:
        sys.exit(f"chart.py: {args.report} is not UTF-8 text")
    except (ReportError, csv.Error) as error:
        sys.exit(f"chart.py: {args.report}: {error}")
    except OSError as error:
        sys.exit(f"chart.py: {error}")


if __name__ == "__main__":
    main()
