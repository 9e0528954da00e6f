"""The images of a before-and-after slider."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tfwave.reports.page import encode_data_uri

_MAX_OVERVIEW_SIZE = 1280
_DETAIL_SHAPE = (640, 960)


@dataclass(frozen=True)
class View:
    """An image before and after denoising, and their difference, as data URIs."""

    before: str
    after: str
    removed: str
    width: int
    height: int


@dataclass(frozen=True)
class Comparison:
    """The full image and, if that is downsampled, a center crop at full resolution."""

    overview: View
    detail: View | None


def create_comparison(
    before: np.ndarray, after: np.ndarray, levels: tuple[float, float] | None = None
) -> Comparison:
    """Encode the images that the `slider` template macro shows.

    Args:
        before: The noisy image, H x W x (1 or 3).
        after: The denoised image, of the same shape and in the same units.
        levels: The values shown as black and white. By default 0 and 255 for uint8, otherwise 0 and 1.

    Returns:
        The overview and, for an image larger than 1280 pixels, a center crop.
    """
    levels = levels or (0, 255 if before.dtype == np.uint8 else 1)
    # Subsampling keeps the noise visible; averaging would remove it from both images.
    stride = -(-max(before.shape[:2]) // _MAX_OVERVIEW_SIZE)
    overview = _create_view(before[::stride, ::stride], after[::stride, ::stride], levels)
    if stride == 1:
        return Comparison(overview, None)
    top, left = (max(size - crop, 0) // 2 for size, crop in zip(before.shape, _DETAIL_SHAPE, strict=False))
    center = np.s_[top : top + _DETAIL_SHAPE[0], left : left + _DETAIL_SHAPE[1]]
    return Comparison(overview, _create_view(before[center], after[center], levels))


def _create_view(before: np.ndarray, after: np.ndarray, levels: tuple[float, float]) -> View:
    with np.errstate(invalid="ignore"):
        removed = np.nan_to_num(before.astype(np.float64) - after, posinf=0, neginf=0)
    limit = 3 * float(np.sqrt(np.mean(np.square(removed)))) or 1
    uris = _encode_jpeg(before, *levels), _encode_jpeg(after, *levels), _encode_jpeg(removed, -limit, limit)
    return View(*uris, width=before.shape[1], height=before.shape[0])


def _encode_jpeg(values: np.ndarray, black: float, white: float) -> str:
    normalized = np.nan_to_num((values.astype(np.float64) - black) / (white - black or 1)).clip(0, 1)
    pixels = np.rint(normalized * 255).astype(np.uint8)
    buffer = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    image.save(buffer, "JPEG", quality=95, subsampling="4:4:4")
    return encode_data_uri(buffer.getvalue(), "image/jpeg")
