"""The Matplotlib style, and rendering to SVG, PDF and arrays."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal
from matplotlib.text import Text

from ..utils.files import write_atomically

_RC_PARAMS: Any = {
    "text.parse_math": False,  # class names may contain dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "thermocnn",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the rcParams of all charts. Works as a context manager or a decorator."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer renders the text of an SVG
        yield


def save_figure(figure: Figure, stem: Path, pdf: bool = True) -> bytes:
    """Write `figure` to `stem`.svg and, if `pdf` is set, to `stem`.pdf. Return the SVG."""
    svg = _write_figure(figure, stem, "svg", Date=None)
    if pdf:
        # A path effect renders text as outlines. Publishers reject Type 3 fonts, and embedding TrueType fonts takes
        # longer than the rest of the report.
        for text in (texts := figure.findobj(Text)):
            text.set_path_effects([Normal()])
        _write_figure(figure, stem, "pdf", CreationDate=None)
        for text in texts:
            text.set_path_effects([])
    return svg


@use_plot_style()
def render_to_array(figure: Figure) -> np.ndarray:
    """Rasterize `figure` to uint8 RGB, [H, W, 3]."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


@use_plot_style()
def _write_figure(figure: Figure, stem: Path, file_format: str, **metadata: None) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, metadata={"Creator": None, **metadata})
    write_atomically(stem.with_suffix(f".{file_format}"), buffer.getvalue(), durable=False)
    return buffer.getvalue()
