"""HEIC at 8, 10 or 12 bits, through the optional pillow-heif."""

import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tfwave.errors import InputError, import_extra
from tfwave.hardware import get_cpu_count
from tfwave.images.codecs import isobmff
from tfwave.images.codecs.common import C2PA_NOTE
from tfwave.images.codecs.heif_container import Container
from tfwave.images.exif import set_orientation
from tfwave.images.frame import Frame
from tfwave.images.limits import check_memory
from tfwave.images.options import WriteOptions
from tfwave.images.pixels import change_depth, unorient
from tfwave.images.reader import FrameHeader, ImageReader, Metadata

pillow_heif = import_extra("pillow_heif", "heic", "HEIC")

_DEFAULT_QUALITY, _LOSSLESS_QUALITY = 90, -1
_UNSPECIFIED = (2, 2)
_BT601 = 6


class Reader(ImageReader):
    """Reads every top-level image. libheif's rotation is undone, so that the orientation tag applies.

    Attributes:
        item_ids: The ID of each image in `container`.
        orientations: The EXIF orientation that the container gives each image.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        data = path.read_bytes()
        self.container = container = Container.parse(data)
        heif_file = pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        self.images = list(heif_file)
        # pillow-heif has no public accessor for the ID.
        self.item_ids = [image._c_image.item_id for image in self.images]
        self.orientations = [container.items[item_id].orientation for item_id in self.item_ids]
        self.layouts = []
        for image, orientation in zip(self.images, self.orientations, strict=True):
            width, height = image.size[:: -1 if orientation >= 5 else 1]
            samples = len(image.mode.split(";")[0])
            layout = FrameHeader.photograph(height, width, samples, image.info["bit_depth"])
            self.layouts.append(replace(layout, premultiplied=image.premultiplied_alpha))
        check_memory(sum(layout.bytes for layout in self.layouts), f"a file of {len(self.images)} images")

        info = heif_file.info
        exif = (info["exif"] or b"").removeprefix(b"Exif\0\0")
        exif = set_orientation(exif, self.orientations[heif_file.primary_index])
        self.metadata = Metadata(info.get("icc_profile", b""), exif, info.get("xmp", b""))
        if (cicp := _get_cicp(info)) != _UNSPECIFIED:
            self.metadata.cicp = cicp
        self.format_specific_content = container.describe_attachments()
        for handler in isobmff.list_track_handlers(data):
            self.add_note("dropped the audio track" if handler == b"soun" else "dropped the sequence track")
        if container.has_manifest:
            self.add_note(C2PA_NOTE)

    def decode(self) -> Iterator[np.ndarray]:
        for image, layout, orientation in zip(self.images, self.layouts, self.orientations, strict=True):
            pixels = unorient(np.asarray(image), orientation)
            if pixels.shape[:2] != (layout.height, layout.width):
                raise InputError(
                    "the file is damaged: an image does not have the size that its header states"
                )
            yield change_depth(pixels, layout.depth, 8 * layout.dtype.itemsize)


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write a HEIC. Images from a HEIC keep everything else in their container.

    Args:
        file: The output.
        source: The reader of the input.
        frames: One frame for each of `source.layouts`.
        options: `quality` replaces the default.
    """
    quality = options.quality or _DEFAULT_QUALITY
    if isinstance(source, Reader):
        file.write(_replace_images(source, frames, quality))
        return
    metadata = source.metadata
    info = {
        "icc_profile": metadata.icc,
        "xmp": metadata.xmp,
        "exif": metadata.exif and b"Exif\0\0" + metadata.exif,
    }
    info = {key: value for key, value in info.items() if value}
    info |= _create_color_info(metadata.cicp) if metadata.cicp else {}
    heif_file = pillow_heif.HeifFile()
    for layout, frame in zip(source.layouts, frames, strict=True):
        mode = ("L", "LA", "RGB", "RGBA")[layout.samples - 1]
        _add_image(heif_file, frame.pixels, layout, mode).info.update(info)
    has_alpha = any(layout.alpha for layout in source.layouts)
    file.write(_encode(heif_file, quality, chroma=444, has_alpha=has_alpha))


def _replace_images(source: Reader, frames: Iterator[Frame], quality: int) -> bytes:
    container, unused_ids = source.container.copy(), set()
    alpha_index = container.index_alpha_items()
    for image, item_id, layout, frame in zip(
        source.images, source.item_ids, source.layouts, frames, strict=True
    ):
        pixels, mode = frame.pixels, image.mode.split(";")[0]
        # The source's alpha image stays as it is, unless its tiles have one each.
        if layout.alpha and item_id in alpha_index and not image.premultiplied_alpha:
            pixels, mode = pixels[..., :-1], mode[:-1]
        heif_file = pillow_heif.HeifFile()
        info = _add_image(heif_file, pixels, layout, mode).info
        info |= _create_color_info(_get_cicp(image.info))
        info |= {key: image.info[key] for key in ("tiling", "nclx_profile") if key in image.info}
        # Some phones decode only the chroma subsampling that they write.
        encoded = _encode(heif_file, quality, image.info.get("chroma", 444), has_alpha=mode[-1] in "Aa")
        unused_ids |= container.replace_image(item_id, Container.parse(encoded), keep_crop=False)
    container.remove_unused_items(unused_ids, source.item_ids)
    return container.serialize()


def _add_image(heif_file: Any, pixels: np.ndarray, layout: FrameHeader, mode: str) -> Any:
    bits = layout.video_depth
    data = change_depth(pixels, 8 * layout.dtype.itemsize, bits).tobytes()
    return heif_file.add_frombytes(
        f"{mode};{bits}" if bits > 8 else mode, (layout.width, layout.height), data
    )


def _encode(heif_file: Any, quality: int, chroma: int, has_alpha: bool) -> bytes:
    buffer = io.BytesIO()
    heif_file.save(
        buffer,
        quality=_LOSSLESS_QUALITY if has_alpha else quality,  # libheif has no separate alpha quality.
        chroma=chroma,
        enc_params={"preset": "fast", "x265:pools": get_cpu_count()},
    )
    return buffer.getvalue()


def _get_cicp(info: dict[str, Any]) -> tuple[int, int]:
    profile = info.get("nclx_profile")
    return (profile["color_primaries"], profile["transfer_characteristics"]) if profile else _UNSPECIFIED


def _create_color_info(cicp: tuple[int, int]) -> dict[str, Any]:
    profile = {"color_primaries": cicp[0], "transfer_characteristics": cicp[1]}
    return {"nclx_profile": profile | {"matrix_coefficients": _BT601, "full_range_flag": 1}}
