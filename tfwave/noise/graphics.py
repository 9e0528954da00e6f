"""Synthetic graphics, which a network trained only on photographs mistakes for noise."""

import functools
import string
from typing import Any

import numpy as np
from keras import ops
from PIL import Image, ImageDraw, ImageFont

from tfwave.array_types import Tensor
from tfwave.noise.arguments import Range, validate_number, validate_range
from tfwave.noise.base import Scene, register
from tfwave.noise.fields import sample_smooth_field
from tfwave.noise.random import BatchRandomGenerator

PAGE_SIZE, PAGE_COUNT = 192, 32


def _colorize(coverage: Tensor, channels: int, rng: BatchRandomGenerator) -> Tensor:
    """Map N x H x W x 1 `coverage` to black and white in half of the images, and two colors in the rest."""
    is_monochrome, is_dark = rng.bernoulli(0.5), ops.cast(rng.bernoulli(0.3), "float32")
    foreground = ops.where(is_monochrome, is_dark, rng.uniform(shape=(rng.count, 1, 1, channels)))
    background = ops.where(is_monochrome, 1 - is_dark, rng.uniform(shape=(rng.count, 1, 1, channels)))
    return background + (foreground - background) * coverage


def _gather_pixels(pages: Tensor, page: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    _, height, width = pages.shape
    return ops.take(ops.reshape(pages, (-1,)), (page * height + rows) * width + columns)


def _get_indices(images: Tensor) -> tuple[Tensor, Tensor]:
    _, height, width, _ = images.shape
    return ops.reshape(ops.arange(height), (1, -1, 1, 1)), ops.reshape(ops.arange(width), (1, 1, -1, 1))


@register
class Blocks(Scene):
    """Checkerboards, stripes, bar codes and QR-like codes.

    Args:
        size: The cell size, in pixels.
        aligned: The fraction of images on the wavelet grid: no offset, and a size that is a power of two.
    """

    def __init__(self, size: Range = (1, 16), aligned: float = 0.6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = validate_range("size", size, 1)
        self.aligned = validate_number("aligned", aligned, 0, 1)

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        aligned, size = rng.bernoulli(self.aligned), rng.log_uniform(*self.size)
        size = ops.cast(ops.round(ops.where(aligned, 2 ** ops.round(ops.log2(size)), size)), "int32")
        rows, columns = (
            (indices + ops.where(aligned, 0, rng.integers(64) % size)) // size
            for indices in _get_indices(images)
        )
        shape = rng.uniform()
        rows, columns = ops.where(shape < 0.1, 0, rows), ops.where(shape > 0.9, 0, columns)
        cells = rng.integers(2, tuple(images.shape[:3]))
        code = _gather_pixels(cells, ops.reshape(ops.arange(rng.count), (-1, 1, 1, 1)), rows, columns)
        # A random code of single pixels is indistinguishable from noise, so it is never a target.
        regular = ops.logical_or(rng.bernoulli(0.5), size == 1)
        coverage = ops.where(regular, (rows + columns) % 2, code)
        return _colorize(ops.cast(coverage, "float32"), images.shape[-1], rng)


@register
class Labels(Scene):
    """Regions of constant, unrelated colors, as in a segmentation or a map: a grid, or free forms."""

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        count, height, width, channels = images.shape
        size = ops.cast(rng.log_uniform(4, 24), "int32")
        rows, columns = (indices // size for indices in _get_indices(images))
        contours = ops.abs(sample_smooth_field(rng, images, 8, 2)) * rng.log_uniform(1, 6)
        contours, is_grid = ops.cast(contours, "int32") % min(height, width), rng.bernoulli(0.5)
        rows = ops.where(is_grid, rows, contours[..., :1])
        columns = ops.where(is_grid, columns, contours[..., 1:])
        steps = ops.floor(rng.log_uniform(2, 64))
        colors = ops.floor(rng.uniform(shape=(count, channels, height, width)) * (steps + 1)) / steps
        pages = ops.reshape(ops.arange(count * channels), (count, 1, 1, channels))
        return _gather_pixels(ops.reshape(colors, (-1, height, width)), pages, rows, columns)


@register
class Print(Scene):
    """Text and line art, with and without antialiasing."""

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        rows, columns = ((indices + rng.integers(PAGE_SIZE)) % PAGE_SIZE for indices in _get_indices(images))
        coverage = _gather_pixels(
            ops.convert_to_tensor(_render_pages()), rng.integers(PAGE_COUNT), rows, columns
        )
        return _colorize(ops.cast(coverage, "float32") / 255, images.shape[-1], rng)


@functools.cache
def _render_pages() -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.stack(
        [(_render_line_art if page % 3 == 0 else _render_text)(rng) for page in range(PAGE_COUNT)]
    )


def _render_text(rng: np.random.Generator) -> np.ndarray:
    page = Image.new("L", (PAGE_SIZE, PAGE_SIZE))
    draw, size = ImageDraw.Draw(page), round(8 * 4 ** rng.random())
    draw.fontmode = "1" if rng.random() < 0.3 else "L"
    font, letters = ImageFont.load_default(size), list(string.ascii_lowercase * 3 + string.printable[:75])
    for top in range(0, PAGE_SIZE - size, round(size * rng.uniform(1.1, 1.7))):
        words = ("".join(rng.choice(letters, rng.integers(1, 9))) for _ in range(PAGE_SIZE // size // 2 + 1))
        draw.text((0, top), " ".join(words), fill=255, font=font)
    return np.asarray(page)


def _render_line_art(rng: np.random.Generator) -> np.ndarray:
    zoom = int(rng.choice([1, 3]))
    page = Image.new("L", (PAGE_SIZE * zoom, PAGE_SIZE * zoom))
    draw = ImageDraw.Draw(page)
    for _ in range(rng.integers(8, 50)):
        ends, width = rng.integers(0, PAGE_SIZE * zoom, (2, 2)), int(rng.integers(1, 3)) * zoom
        box, shape = np.sort(ends, 0).ravel().tolist(), rng.integers(3)
        if shape == 0:
            draw.line(ends.ravel().tolist(), fill=255, width=width)
        else:
            (draw.rectangle if shape == 1 else draw.ellipse)(box, outline=255, width=width)
    return np.asarray(page.reduce(zoom))
