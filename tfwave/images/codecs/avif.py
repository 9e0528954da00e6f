"""AVIF. Still images use imagecodecs, which keeps 10 and 12 bits; animations use Pillow."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import AvifImagePlugin

from tfwave.errors import InputError
from tfwave.hardware import get_cpu_count
from tfwave.images.codecs import isobmff
from tfwave.images.codecs.common import C2PA_NOTE, check_blank_area
from tfwave.images.codecs.heif_container import MAX_PIXELS_PER_BYTE, Container
from tfwave.images.codecs.heif_items import Property, create_orientation_properties
from tfwave.images.codecs.pillow import PillowReader, to_image
from tfwave.images.exif import set_orientation
from tfwave.images.frame import Frame
from tfwave.images.limits import check_memory
from tfwave.images.options import WriteOptions
from tfwave.images.pixels import as_c_contiguous, change_depth
from tfwave.images.reader import FrameHeader, ImageReader, Metadata

_DEFAULT_QUALITY, _LOSSLESS_QUALITY, _SPEED = 98, 100, 8
# H.273 code points: (primaries, transfer function), then matrix coefficients.
_SRGB, _UNSPECIFIED = (1, 13), (2, 2)
_IDENTITY, _BT709, _BT2020 = 0, 1, 9
_TRACK_NAMES = {b"soun": "the audio track", b"auxv": "the auxiliary track"}


class Reader(ImageReader):
    """Reads the primary image, or the frames of an animation.

    Attributes:
        animation: The decoder of an animation, or None for a still image.
        cicp: The color primaries and transfer function as stored, even if they are unspecified.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        data = path.read_bytes()
        self.container = container = Container.parse(data)
        tracks = isobmff.list_track_handlers(data)
        has_still = container.primary_id in container.items
        is_animated = not has_still or (
            tracks and container.brands[0] != b"avif" and imagecodecs.avif_info(data).get("frames", 1) > 1
        )
        self.encoded = data if is_animated else container.extract_primary_image().serialize()
        info = imagecodecs.avif_info(self.encoded)
        height, width = info["shape"][info.get("frames", 1) > 1 :][:2]
        check_blank_area(width, height, len(data) * MAX_PIXELS_PER_BYTE)  # A track has its own size.
        is_gray = info["pixelformat"] == imagecodecs.AVIF.PIXEL_FORMAT.YUV400
        samples = (1 if is_gray else 3) + info["hasalpha"]
        self.layouts = [FrameHeader.photograph(height, width, samples, info["bitspersample"])]
        self.lossless = info["matrix"] == _IDENTITY
        self.cicp = (int(info["primaries"]), int(info["transfer"]))
        self.animation: PillowReader | None = None
        if is_animated:
            self._open_animation(data, tracks)
        else:
            self._describe_still(has_tracks=bool(tracks))
        self.metadata.cicp = None if self.cicp == _UNSPECIFIED else self.cicp
        if container.has_manifest:
            self.add_note(C2PA_NOTE)

    def _open_animation(self, data: bytes, tracks: list[bytes]) -> None:
        layout = self.layouts[0]
        if layout.depth > 8:
            raise InputError(f"an AVIF animation of {layout.depth} bits is not supported")
        self.animation = PillowReader(self.path, AvifImagePlugin.AvifImageFile, data)
        self.animation.mode = ("L", "LA", "RGB", "RGBA")[layout.samples - 1]
        self.layouts *= len(self.animation.layouts)
        self.metadata = self.animation.metadata
        self.metadata.loop_count = isobmff.read_loop_count(data)
        other_tracks = tracks.copy()
        for handler in [b"pict", b"auxv"][: 1 + len(layout.alpha)]:
            if handler in other_tracks:
                other_tracks.remove(handler)
        names = [_TRACK_NAMES.get(handler, "an additional track") for handler in other_tracks]
        for name in names + self.container.describe_attachments():
            self.add_note(f"dropped {name}")

    def _describe_still(self, has_tracks: bool) -> None:
        container = self.container
        image = container.items[container.primary_id]
        exif, xmp = container.read_metadata(container.primary_id)
        icc = image.get_property(b"colr", (b"prof", b"rICC"))[4:]
        self.metadata = Metadata(icc, set_orientation(exif, image.orientation), xmp)
        self.format_specific_content = container.describe_attachments()
        if image.get_property(b"clap"):
            self.format_specific_content.append("the crop")
        if self._count_images() > 1:
            self.format_specific_content.append("the images other than the primary one")
        if has_tracks:
            self.add_note("dropped the sequence track")
        if any(item.type == b"sato" for item in container.items.values()):
            self.add_note("dropped the bit depth extension")

    def _count_images(self) -> int:
        """Return the number of images that are neither inputs, thumbnails nor auxiliary images."""
        items = self.container.items
        input_ids = {key for item in items.values() for key in item.references.get(b"dimg", ())}
        return sum(
            item_id == self.container.primary_id
            or not (item.hidden or item_id in input_ids or item.references.keys() & {b"auxl", b"thmb"})
            for item_id, item in items.items()
            if item.type in (b"av01", b"grid")
        )

    def keep_format(self) -> None:
        if not self.animation and self._count_images() > 1:
            self.add_note("copied the images other than the primary one without denoising")

    def decode(self) -> Iterator[np.ndarray]:
        if self.animation:
            yield from self.animation.decode()
        else:
            layout = self.layouts[0]
            pixels = imagecodecs.avif_decode(self.encoded, numthreads=get_cpu_count())
            yield change_depth(pixels, layout.depth, 8 * layout.dtype.itemsize)

    def close(self) -> None:
        if self.animation:
            self.animation.close()


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write an AVIF. A still image from an AVIF keeps everything else in its container.

    Args:
        file: The output.
        source: The reader of the input.
        frames: One frame for each of `source.layouts`.
        options: `quality` replaces the default, which is lossless for a lossless AVIF.

    Raises:
        InputError: If an animation is deeper than 8 bits or does not fit in memory.
    """
    metadata = source.metadata
    if isinstance(source, Reader):
        cicp, lossless = source.cicp, source.lossless
    else:
        cicp, lossless = metadata.cicp or (_UNSPECIFIED if metadata.icc else _SRGB), False
    quality = options.quality or (_LOSSLESS_QUALITY if lossless else _DEFAULT_QUALITY)
    if len(source.layouts) > 1:
        file.write(_encode_animation(source, frames, quality, cicp))
        return

    (frame,) = frames
    container = Container.parse(_encode_still(frame, source.layouts[0], quality, cicp))
    if isinstance(source, Reader) and not source.animation:
        encoded, container = container, source.container.copy()
        unused_ids = container.replace_image(container.primary_id, encoded, keep_crop=True)
        # A sample transform adds the residual of the original pixels.
        unused_ids |= {item_id for item_id, item in container.items.items() if item.type == b"sato"}
        container.remove_unused_items(unused_ids, [container.primary_id])
    else:
        profile = [Property(b"colr", b"prof" + metadata.icc)] if metadata.icc else []
        container.add_properties(
            container.primary_id, profile + create_orientation_properties(metadata.orientation)
        )
        container.add_metadata(container.primary_id, metadata.exif, metadata.xmp)
    file.write(container.serialize())


def _encode_still(frame: Frame, layout: FrameHeader, quality: int, cicp: tuple[int, int]) -> bytes:
    primaries, transfer = cicp
    if (
        primaries not in imagecodecs.AVIF.COLOR_PRIMARIES
        or transfer not in imagecodecs.AVIF.TRANSFER_CHARACTERISTICS
    ):
        raise InputError(f"color primaries {primaries} with transfer function {transfer} are not supported")
    # The default matrix, BT.601, takes a fast path that shifts 8-bit colors by half a level.
    matrix = _BT2020 if primaries == _BT2020 else _BT709
    encoded = imagecodecs.avif_encode(
        as_c_contiguous(change_depth(frame.pixels, 8 * layout.dtype.itemsize, layout.video_depth)),
        level=quality,
        speed=_SPEED,
        bitspersample=layout.video_depth,
        pixelformat=imagecodecs.AVIF.PIXEL_FORMAT.YUV444 if layout.rgb else None,
        primaries=primaries,
        transfer=transfer,
        matrix=None if quality == _LOSSLESS_QUALITY else matrix,
        numthreads=get_cpu_count(),
    )
    return bytes(encoded)


def _encode_animation(
    source: ImageReader, frames: Iterator[Frame], quality: int, cicp: tuple[int, int]
) -> bytes:
    layout, metadata = source.layouts[0], source.metadata
    if layout.depth > 8:
        raise InputError(f"an AVIF animation is written with 8 bits, not {layout.depth}; choose PNG")
    check_memory(layout.bytes * len(source.layouts), f"an animation of {len(source.layouts)} frames")
    first, *others = map(to_image, frames)
    buffer = io.BytesIO()
    first.save(
        buffer,
        "AVIF",
        save_all=True,
        append_images=others,
        duration=[round(duration) for duration in metadata.durations],
        quality=_LOSSLESS_QUALITY if layout.alpha else quality,  # Pillow has no separate alpha quality.
        subsampling="4:4:4" if layout.rgb else "4:0:0",
        speed=_SPEED,
        max_threads=get_cpu_count(),
        icc_profile=metadata.icc,
        exif=metadata.exif,
        xmp=metadata.xmp,
    )
    # Pillow has no options for the loop count and the color space.
    data = isobmff.set_loop_count(buffer.getvalue(), metadata.loop_count)
    end = isobmff.find_boxes(data, b"mdat")[0].start
    default_tag, tag = (
        b"colrnclx" + struct.pack(">HH", *codes) for codes in (_UNSPECIFIED if metadata.icc else _SRGB, cicp)
    )
    return data[:end].replace(default_tag, tag) + data[end:]
