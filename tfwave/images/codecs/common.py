"""Checks and notes that the photographic formats share."""

from tfwave.errors import InputError

C2PA_NOTE = "dropped the Content Credentials (C2PA), which are signed for the original pixels"
TRAILER = "the data after the image"

_MAX_BLANK_PIXELS = 2**24


def check_blank_area(width: int, height: int, max_coded_pixels: int) -> None:
    """Reject a large image that its data leaves mostly blank.

    Some encodings let a few bytes describe any size: a canvas with one small frame, or a stream that ends
    early. Up to 16 megapixels such a file is accepted. Above that, its header is taken to be false.

    Args:
        width: The width according to the header.
        height: The height according to the header.
        max_coded_pixels: The largest pixel count that the encoded data accounts for.

    Raises:
        InputError: If the header claims more than both limits.
    """
    if width * height > max(max_coded_pixels, _MAX_BLANK_PIXELS):
        raise InputError(f"the header claims {width} x {height} pixels, which the encoded data cannot hold")
