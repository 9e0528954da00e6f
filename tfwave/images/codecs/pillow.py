"""The base reader of the formats that Pillow decodes."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

from tfwave.images.frame import Frame
from tfwave.images.reader import FrameHeader, ImageReader, Metadata


class PillowReader(ImageReader):
    """Reads 8-bit frames with a Pillow plugin. `decode` fills in the durations of an animation.

    Args:
        path: The file, for error messages.
        plugin: The Pillow class of its format.
        data: Its content.
    """

    def __init__(self, path: Path, plugin: type[ImageFile.ImageFile], data: bytes) -> None:
        super().__init__(path)
        # Image.open would apply Pillow's size limit, which real panoramas exceed.
        self.image = image = plugin(io.BytesIO(data))
        try:
            frame_count = getattr(image, "n_frames", 1)
            # Each frame of an animation may have its own palette.
            self.mode = "L" if frame_count == 1 and _is_gray(image) else "RGB"
            self.mode += "A" if image.has_transparency_data else ""
            layout = FrameHeader.photograph(
                image.height, image.width, len(self.mode), 1 if image.mode == "1" else 8
            )
            self.layouts = [layout] * frame_count
        except BaseException:
            image.close()
            raise
        self.metadata = Metadata(
            icc=image.info.get("icc_profile", b""),
            exif=image.info.get("exif", b"").removeprefix(b"Exif\0\0"),
            xmp=image.info.get("xmp", b""),
            dpi=image.info["dpi"] if all(image.info.get("dpi", [0])) else None,
            durations=[0] * frame_count if frame_count > 1 else [],
            loop_count=image.info.get("loop", 0),
        )

    def decode(self) -> Iterator[np.ndarray]:
        for index in range(len(self.layouts)):
            self.image.seek(index)
            pixels = np.asarray(self.image if self.image.mode == self.mode else self.image.convert(self.mode))
            if self.metadata.durations:
                self.metadata.durations[index] = self.image.info.get("duration", 0)
            yield pixels

    def close(self) -> None:
        self.image.close()


def _is_gray(image: Image.Image) -> bool:
    if image.mode != "P" or image.palette is None:
        return image.mode in ("1", "L")
    # Image.getpalette would decode the pixels.
    layout, table = image.palette.getdata()
    entry_size = len(layout)
    return table[0::entry_size] == table[1::entry_size] == table[2::entry_size]


def to_image(frame: Frame) -> Image.Image:
    """Return the pixels of an 8-bit `frame` as a Pillow image."""
    return Image.fromarray(frame.pixels[..., 0] if frame.pixels.shape[-1] == 1 else frame.pixels)
