"""The evaluation's figures, each returned as PNG bytes. Images are in 0..1."""

import functools
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pywt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from scipy import ndimage

from tfwave.evaluation.results import Series

# Okabe and Ito's colors stay distinct for color-blind readers.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "osD^vP*X"
_PUBLISHED_DASHES = ("--", ":", "-.", (0, (8, 2)), (0, (4, 1, 1, 1, 1, 1)))
_MAX_TITLE_LENGTH = 24
_CROP_SIZE = 72


def _render_png[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @functools.wraps(draw)
    def render(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        # A model's name is a path, in which dollar signs are not mathematics and any script may appear.
        style: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
        with mpl.rc_context(style), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            buffer = io.BytesIO()
            draw(*args, **kwargs).savefig(
                buffer, format="png", dpi=110, bbox_inches="tight", facecolor="white"
            )
        return buffer.getvalue()

    return render


@_render_png
def plot_psnr_against_time(series: Sequence[Series], title: str, unit: str = "per image") -> Figure:
    """Plot one point per method. Published scores have no comparable time, so they are horizontal lines."""
    figure, axes = _create_chart(series, title, f"Seconds {unit}", level_lines=True)
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    times = [x for item in series if not item.published for x in item.x]
    axes.set_xlim(min(times) / 2, max(times) * 2)
    return figure


@_render_png
def plot_psnr_against_sigma(series: Sequence[Series], title: str) -> Figure:
    """Plot one line per method."""
    figure, axes = _create_chart(series, title, "Sigma (0 to 255)", level_lines=False)
    axes.set_xticks(sorted({x for item in series for x in item.x}))
    return figure


def _create_chart(
    series: Sequence[Series], title: str, xlabel: str, level_lines: bool
) -> tuple[Figure, Axes]:
    figure = Figure((5.6, 3.9))
    axes = figure.subplots()
    measured, published = ([item for item in series if item.published == kind] for kind in (False, True))
    lines = []
    for index, item in enumerate(measured):
        color, marker = COLORS[index % len(COLORS)], _MARKERS[index % len(_MARKERS)]
        lines += axes.plot(item.x, item.y, "" if level_lines else "-", c=color, marker=marker, zorder=3)
    for index, item in enumerate(published):
        dashes = _PUBLISHED_DASHES[index % len(_PUBLISHED_DASHES)]
        if level_lines:
            lines.append(axes.axhline(item.y[0], c="0.4", ls=dashes, lw=1))
        else:
            lines += axes.plot(item.x, item.y, c="0.4", ls=dashes, lw=1, marker=".")
    labels = [item.label for item in (*measured, *published)]
    axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, handlelength=3)
    axes.set(title=title, xlabel=xlabel, ylabel="PSNR (dB)")
    axes.grid(color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


@_render_png
def plot_zoomed_crops(clean: np.ndarray, images: Mapping[str, np.ndarray]) -> Figure:
    """Plot `clean`, and enlarged crops of one detailed and one smooth region of each of `images`."""
    size = min(_CROP_SIZE, *clean.shape[:2])
    origins = _select_crop_origins(clean, size)
    panels = [("clean", clean), *images.items()]
    bands, columns = _compute_grid_shape(len(panels), 7)
    figure = Figure((1.5 * (columns + 2), 3.45 * bands), layout="constrained")
    grid = figure.add_gridspec(2 * bands, columns + 2)
    overview = figure.add_subplot(grid[:2, :2])
    _show_image(overview, clean, interpolation="antialiased")
    for row, ((top, left), color) in enumerate(zip(origins, (COLORS[1], COLORS[5]), strict=True)):
        overview.add_patch(Rectangle((left - 0.5, top - 0.5), size, size, fill=False, ec=color, lw=1.5))
        for index, (label, image) in enumerate(panels):
            axes = figure.add_subplot(grid[2 * (index // columns) + row, 2 + index % columns])
            _show_image(axes, image[top : top + size, left : left + size], "" if row else label)
            axes.spines[:].set(color=color, linewidth=1.5)
    return figure


def _select_crop_origins(clean: np.ndarray, size: int) -> list[tuple[int, int]]:
    """Return the origins of the crop with the most detail and of the crop at the 25th percentile."""
    detail = ndimage.uniform_filter(np.abs(ndimage.laplace(clean.mean(axis=-1))), size)
    height, width = (length - size + 1 for length in detail.shape)
    ranked = np.argsort(detail[size // 2 :, size // 2 :][:height, :width], axis=None)
    return [divmod(int(index), width) for index in (ranked[-1], ranked[len(ranked) // 4])]


@_render_png
def plot_wavelet_subbands(images: Mapping[str, np.ndarray]) -> Figure:
    """Plot two Haar levels of each image's channel mean, on one scale with zero at mid-gray."""
    rows, columns = _compute_grid_shape(len(images), 4)
    figure = Figure((3.8 * columns, 4.1 * rows), layout="constrained")
    for index, (label, image) in enumerate(images.items()):
        height, width = (length - length % 4 for length in image.shape[:2])
        approximation, *levels = pywt.wavedec2(image[:height, :width].mean(axis=-1), "haar", level=2)
        details = [tuple(0.5 + 2 * band for band in level) for level in levels]
        axes = figure.add_subplot(rows, columns, index + 1)
        _show_image(axes, pywt.coeffs_to_array([approximation / 4, *details])[0][..., None], label)
        for fraction in (0.25, 0.5):
            x, y = width * fraction - 0.5, height * fraction - 0.5
            axes.hlines(y, -0.5, 2 * x + 0.5, "white", linewidth=0.8)
            axes.vlines(x, -0.5, 2 * y + 0.5, "white", linewidth=0.8)
    return figure


def _compute_grid_shape(count: int, max_columns: int) -> tuple[int, int]:
    rows = -(-count // max_columns)
    return rows, -(-count // rows)


def _show_image(axes: Axes, image: np.ndarray, title: str = "", interpolation: str = "nearest") -> None:
    axes.imshow(image.clip(0, 1), cmap="gray", vmin=0, vmax=1, interpolation=interpolation)
    lines = [
        line if len(line) <= _MAX_TITLE_LENGTH else f"…{line[1 - _MAX_TITLE_LENGTH :]}"
        for line in title.split("\n")
    ]
    axes.set_title("\n".join(lines), fontsize=9)
    axes.set(xticks=[], yticks=[])
