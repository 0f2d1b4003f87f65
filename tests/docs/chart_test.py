"""Runs bench/chart.py as a user does, on reports in the form that bench/harness/report.cpp prints."""

import random
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
WORKS = ["nvfp4", "mxfp4", "fp8-row", "int8-row", "gptq2", "gptq4", "gptq8"]
WORKS += [f"{work}-a8" for work in WORKS if work != "fp8-row"]
BARS = [(work, m) for m in (1, 16, 512) for work in WORKS]
# From the benchmark's source, so that a renamed column is noticed.
SOURCE = (ROOT / "bench/harness/report.cpp").read_text(encoding="utf-8")
COLUMNS = re.search(r'"(work,[^"]*)\\n"', SOURCE)[1].split(",")


def row(work, m, ratio, note="", isa="best"):
    cells = {"work": work, "isa": isa, "m": str(m), "ratio": ratio, "note": note}
    return ",".join(cells.get(column, "") for column in COLUMNS) + "\n"


def report(rows):
    return ",".join(COLUMNS) + "\n" + "".join(rows)


def values(svg):
    return [text.text for text in svg.findall("{*}text") if re.fullmatch(r"\d+\.\d\dx†?", text.text)]


class Chart(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.report, self.svg = Path(folder.name, "report.csv"), Path(folder.name, "chart.svg")

    def run_on(self, text, *flags):
        if text is not None:
            self.report.write_bytes(text.encode() if isinstance(text, str) else text)
        command = [sys.executable, ROOT / "bench/chart.py", self.report, self.svg, *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def draw(self, text, *flags):
        result = self.run_on(text, *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        return ElementTree.parse(self.svg).getroot()

    def test_bars_are_the_lowest_ratios_on_the_scale_of_the_line(self):
        rng = random.Random(1)
        ratios = {bar: [rng.randint(20, 900) / 100 for _ in range(3)] for bar in BARS}
        rows = [row(*bar, f"{ratio:.2f}") for bar in BARS for ratio in ratios[bar]]
        rows += [row("gptq4-g32", 1, "0.01"), row("gptq4", 128, "0.01"), row("mxfp8", 1, "")]
        rng.shuffle(rows)
        svg = self.draw("\ufeff" + report(rows).replace("\n", "\r\n"), "--subtitle", "R&D <lab>")
        self.assertEqual(values(svg), [f"{min(ratios[bar]):.2f}x" for bar in BARS])
        self.assertIn("R&D <lab>", list(svg.itertext()))
        self.assertIn("int8 activations", list(svg.itertext()))
        for i, (bar, rect) in enumerate(zip(BARS, svg.findall("{*}rect"), strict=True)):
            left, width = float(rect.get("x")), float(rect.get("width"))
            unit = float(svg.findall("{*}line")[i // len(WORKS)].get("x1")) - left
            self.assertAlmostEqual(width, min(ratios[bar]) * unit, delta=1)
            self.assertLess(left + width, float(svg.get("width")))

    def test_a_busy_shape_marks_its_bar(self):
        svg = self.draw(report([row(*BARS[0], "3.00", "busy")] + [row(*bar, "2.00") for bar in BARS]))
        self.assertEqual(values(svg), ["2.00x†"] + ["2.00x"] * (len(BARS) - 1))

    def test_one_isa_is_drawn(self):
        text = report([row(*bar, ratio, isa=isa) for bar in BARS for isa, ratio in (("best", "0.5"), ("avx2", "1.1"))])
        self.assertEqual(values(self.draw(text, "--isa", "avx2")), ["1.10x"] * len(BARS))

    def test_bad_input_leaves_the_old_chart(self):
        rows = [row(*bar, "2.00") for bar in BARS]
        self.svg.write_text("old")
        for text, message in [
            (None, "No such file"),
            ("", "no row has a ratio"),
            (b"\x89PNG", "is not UTF-8"),
            (report(rows[:-1]), "no ratio for gptq8-a8 at 512 rows"),
            (report(rows)[:-4], "line 40: gptq8-a8 at 512 rows does not have"),
            (report([*rows, row("mxfp4", 1, "")]), "--install-peers"),
            (report([*rows, row("mxfp4", 1, "nan")]), 'line 41: mxfp4 at 1 row has the ratio "nan"'),
            (report([*rows, row("mxfp4", 1, "9.00", "wrong result")]), "gave a wrong result"),
        ]:
            with self.subTest(message):
                result = self.run_on(text)
                self.assertEqual(result.returncode, 1)
                self.assertIn(message, result.stderr)
                self.assertNotIn("Traceback", result.stderr)
                self.assertEqual(self.svg.read_text(), "old")


if __name__ == "__main__":
    unittest.main()
