"""Run the worked analyses in docs/analyses, and write what they print and draw into the manual.

    python scripts/run_analyses.py [NAME ...]

What a `python` block prints goes into a `text` block after it. A figure that it saves as a PNG goes beside the page.
"""

import contextlib
import io
import re
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import lineal

FOLDER = Path(__file__).resolve().parent.parent / "docs" / "analyses"
BLOCK = re.compile(r"^(```python\n(.*?)^```\n)(?:\n```text\n.*?^```\n)?", re.S | re.M)


def description(figure: Figure) -> str:
    """Each panel's labels and the extent of what it draws. Unlike pixels, these hold across versions of matplotlib."""
    panels = []
    for ax in figure.axes:
        points = [line.get_xydata() for line in ax.lines] + [np.asarray(each.get_offsets()) for each in ax.collections]
        extent = np.nansum(np.abs(np.vstack([np.zeros((1, 2)), *points])), axis=0)
        panels.append(f"{ax.get_ylabel()} against {ax.get_xlabel()}: {extent[0]:.4g}, {extent[1]:.4g}")
    return "; ".join(panels)


def run(page: Path) -> tuple[str, dict[str, Figure]]:
    """The page with the output that its code gives now, and the figures that it saves, by their files' names."""
    names: dict[str, object] = {}
    figures: dict[str, Figure] = {}

    def with_output(block: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block[2], page.name, "exec"), names)
        output = "\n".join(line.rstrip() for line in printed.getvalue().splitlines()).strip("\n")
        return block[1] + (f"\n```text\n{output}\n```\n" if output else "")

    def keep(figure: Figure, name: str) -> None:
        figures[name] = figure

    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        mock.patch.object(Figure, "savefig", keep),
        warnings.catch_warnings(action="ignore", category=lineal.LinealWarning),
    ):
        return BLOCK.sub(with_output, page.read_text(encoding="utf-8")), figures


def write(figure: Figure, path: Path) -> None:
    """Save a figure with its description, in 128 colours so that the file is small."""
    drawn, notes = io.BytesIO(), PngInfo()
    notes.add_text("Description", description(figure))
    figure.savefig(drawn, format="png", dpi=100)
    Image.open(drawn).convert("RGB").quantize(128, dither=Image.Dither.NONE).save(path, pnginfo=notes, optimize=True)


if __name__ == "__main__":
    for page in [FOLDER / f"{name}.md" for name in sys.argv[1:]] or sorted(FOLDER.glob("*.md")):
        text, figures = run(page)
        page.write_text(text, encoding="utf-8")
        for name, figure in figures.items():
            write(figure, FOLDER / name)
