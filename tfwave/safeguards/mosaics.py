"""Bayer mosaics: packing their photosites into four planes, and detecting them from their pixels."""

from typing import Any

import numpy as np

from tfwave.array_types import Array, Ops
from tfwave.safeguards.noise_blocks import NOISE_BLOCK_SIZE, sample_noise_blocks
from tfwave.tiling import compute_reflect_indices

# The row and the column of the red photosite in each pattern.
BAYER_PATTERNS = {"RGGB": (0, 0), "GRBG": (0, 1), "GBRG": (1, 0), "BGGR": (1, 1)}

# Detection measures the spectrum of each quarter of a sample block.
PATCH_SIZE = NOISE_BLOCK_SIZE // 2
_WINDOW = np.sin(np.pi * (np.arange(PATCH_SIZE) + 0.5) / PATCH_SIZE) ** 2
# Projects one axis of a patch onto frequency 0 and the Nyquist frequency. White noise keeps its variance.
_BASIS = (_WINDOW / np.linalg.norm(_WINDOW) * [np.ones(PATCH_SIZE), np.resize([1, -1], PATCH_SIZE)]).T
# The weight of a patch's texture in the energy that the color carriers must exceed.
TEXTURE_WEIGHT = 0.05
# The largest mean fraction of energy outside the carriers. Gray noise has over 1/3, and a mosaic near 0.
MAX_RESIDUAL_FRACTION = 0.2
# The limit is lower for fewer patches, whose mean varies more.
RESIDUAL_FRACTION_PER_PATCH = 0.002
# A few neutral or detailed patches put a small mosaic over that limit, but hardly alter the mean negative
# logarithm of the fractions. That score is about 1.5 for gray noise. A mosaic's exceeds `MIN_SCORE` by
# `SCORE_MARGIN` over the square of the image's shorter side.
MIN_SCORE, SCORE_MARGIN = 3.3, 1500.0
# Bounds a patch's score, which is otherwise infinite for a noiseless pattern.
MIN_RESIDUAL_FRACTION = 1e-4


def pack_bayer(ops: Ops, mosaic: Array, red_offset: tuple[Any, Any]) -> Array:
    """Pack a Bayer mosaic into R, G, G, B planes of half its size. Odd edges are reflected.

    Args:
        ops: `keras.ops` or `NUMPY`.
        mosaic: N x H x W x 1.
        red_offset: A value of `BAYER_PATTERNS`.
    """
    indices = []
    for length, offset in zip(ops.shape(mosaic)[1:3], red_offset, strict=True):
        starts = 2 * ops.arange((length + offset + 1) // 2) - offset
        indices.append([compute_reflect_indices(ops, starts + site, length) for site in (0, 1)])
    rows = (ops.take(mosaic, site_rows, 1) for site_rows in indices[0])
    return ops.concatenate([ops.take(row, columns, 2) for row in rows for columns in indices[1]], 3)


def unpack_bayer(ops: Ops, planes: Array, red_offset: tuple[Any, Any], size: tuple[Any, Any]) -> Array:
    """Return the inverse of `pack_bayer`, for a mosaic whose height and width are `size`."""
    (_, height, width, _), (top, left) = ops.shape(planes), red_offset
    cells = ops.transpose(ops.reshape(planes, (-1, height, width, 2, 2)), (0, 1, 3, 2, 4))
    return ops.reshape(cells, (-1, 2 * height, 2 * width, 1))[:, top : top + size[0], left : left + size[1]]


def detect_bayer(ops: Ops, image: Array) -> tuple[Array, Array, Array]:
    """Detect Bayer mosaics by their color carriers.

    A mosaic has energy at the diagonal Nyquist frequency, and equal amplitudes at the vertical and horizontal
    ones, with a sign that the green diagonal fixes. Row or column patterns have only one of the last two,
    and in any other gray image the three are independent.

    Args:
        ops: `keras.ops` or `NUMPY`.
        image: N x H x W x 1 pixels of any dtype.

    Returns:
        For each image: whether it is a mosaic, and the row and the column of its red photosite. Pixels do not
        tell red from blue, so the brighter of the two is called red.
    """
    blocks, size = sample_noise_blocks(ops, image), PATCH_SIZE
    patch_count = 4 * ops.shape(blocks)[1]
    patches = ops.transpose(ops.reshape(blocks, (-1, 2, size, 2, size)), (0, 1, 3, 2, 4))
    patches = ops.cast(
        ops.reshape(patches, (-1, size, size)), "float64" if image.dtype == "float64" else "float32"
    )
    patches = patches - patches[:, :1, :1]
    peak = ops.max(ops.abs(patches), (1, 2), keepdims=True)
    is_valid = ops.all(ops.isfinite(patches), (1, 2), keepdims=True) & (peak > 0)
    patches = ops.cast(ops.where(is_valid, patches / peak, 0.0), "float32")

    basis = _BASIS.astype("float32")
    spectrum = ops.reshape(ops.matmul(ops.matmul(basis.T, patches), basis), (-1, patch_count, 4))
    horizontal, vertical, diagonal = (spectrum[:, :, index] for index in (1, 2, 3))
    texture = ops.mean((patches[:, 2:, 2:] - patches[:, :-2, :-2]) ** 2, (1, 2))
    texture = TEXTURE_WEIGHT * ops.reshape(texture, (-1, patch_count))
    total = horizontal**2 + vertical**2 + diagonal**2 + texture + 1e-12
    valid_count = ops.sum(ops.cast(ops.reshape(is_valid, (-1, patch_count)), "float32"), 1)

    def average(values: Array) -> Array:
        return ops.sum(values, 1) / ops.maximum(valid_count, 1.0)

    # Green is on the main diagonal if the carriers have opposite signs, or if that diagonal is the brighter.
    evidence = average((0.01 * diagonal * ops.abs(diagonal) - horizontal * vertical) / total)
    sign = ops.where(evidence > 0, -1.0, 1.0)
    signed_vertical = ops.expand_dims(sign, 1) * vertical
    residuals = ((horizontal - signed_vertical) ** 2 / 2 + texture) / total
    limit = ops.minimum(RESIDUAL_FRACTION_PER_PATCH * valid_count, MAX_RESIDUAL_FRACTION)
    scores = -ops.log(ops.maximum(residuals, MIN_RESIDUAL_FRACTION))
    score = ops.mean(ops.where(ops.reshape(is_valid, (-1, patch_count)), scores, 0.0), 1)
    side = ops.cast(ops.minimum(ops.shape(image)[1], ops.shape(image)[2]), "float32")
    is_mosaic = (average(residuals) < limit) | (score > MIN_SCORE + SCORE_MARGIN / side**2)
    is_red_in_row_1 = average(vertical / ops.sqrt(total)) < 0
    is_red_in_column_1 = ops.logical_xor(is_red_in_row_1, sign < 0)
    return is_mosaic, ops.cast(is_red_in_row_1, "int32"), ops.cast(is_red_in_column_1, "int32")
