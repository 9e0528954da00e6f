"""Synthetic images of what small photo datasets lack: periodic patterns in perspective, and flat shapes."""

import numpy as np
from PIL import Image, ImageDraw


def generate_synthetic_image(photo: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Generate one image of random shapes or a periodic pattern.

    Args:
        photo: H x W x (1 or 3), uint8 or float on 0..1. Supplies the colors and the texture.
        size: The height and width of the result.
        rng: The source of randomness.

    Returns:
        A uint8 image of `size` x `size` with the channels of `photo`.
    """
    pixels = photo if photo.dtype == np.uint8 else np.rint(photo.clip(0, 1) * 255).astype(np.uint8)
    source = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image = _draw_shapes(source, 2 * size, rng)
    if rng.random() < 0.25:
        return _to_array(image.reduce(2))
    image = _draw_pattern(source if rng.random() < 0.6 else image, 2 * size, rng).reduce(2)
    shading = source.resize(image.size, Image.Resampling.BICUBIC)
    return _to_array(Image.blend(image, shading, rng.uniform(0.03, 0.35)))


def _to_array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def _draw_shapes(source: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    canvas = source.resize((2, 2)).resize((size, size), Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(canvas)
    for _ in range(int(np.exp(rng.uniform(0, 5)))):
        color = source.getpixel(rng.integers(0, source.size).tolist())
        corner, extent = rng.uniform(-40, size, 2), np.exp(rng.uniform(1.5, 5.5, 2))
        shape = (draw.rectangle, draw.ellipse, draw.line)[rng.integers(3)]
        shape([*corner, *corner + extent], fill=color, width=3)
    return canvas


def _draw_pattern(source: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    width, height = np.exp(rng.uniform(np.log(7), np.log(70), 2)).astype(int).tolist()
    right, bottom = (rng.uniform(0.1, 1, 2) * source.size).tolist()
    cell = source.resize((width, height), Image.Resampling.LANCZOS, (0, 0, right, bottom))
    repeats = (2 * size // height + 1, 2 * size // width + 1, 1)
    tiled = Image.fromarray(np.tile(_to_array(cell), repeats).squeeze())
    angle = rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.normal(0, 0.05)
    corners = np.array([-1 - 1j, -1 + 1j, 1 + 1j, 1 - 1j]) / 2 + rng.uniform(-0.15, 0.15, (4, 2)) @ [1, 1j]
    quad = size * (corners * np.exp(1j * angle) + 1 + 1j)
    return tiled.transform(
        (size, size), Image.Transform.QUAD, quad.view(float).tolist(), Image.Resampling.BICUBIC
    )
