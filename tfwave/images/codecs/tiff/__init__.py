"""TIFF, with BigTIFF, ImageJ, OME and GeoTIFF, through tifffile."""

from collections.abc import Iterator
from typing import BinaryIO

from tfwave.images.codecs.tiff.patch_writer import write_patched
from tfwave.images.codecs.tiff.reader import Reader
from tfwave.images.codecs.tiff.transcoder import write_transcoded
from tfwave.images.codecs.tiff.writer import write_converted
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions
from tfwave.images.reader import FileError, ImageReader

__all__ = ["Reader", "write"]


def write(file: BinaryIO, source: ImageReader, frames: Iterator[Frame], options: WriteOptions) -> None:
    """Write `frames` as a TIFF, by patching a copy of `source` if its encoding can store them."""
    prefix, infix, _ = source.path.name.partition("_MMStack")
    if infix and options.name != source.path.name and options.name.startswith(prefix + infix):
        raise FileError(
            source.path, f"{options.name} would join its Micro-Manager dataset; change the prefix"
        )
    if not isinstance(source, Reader):
        write_converted(file, source, frames, options)
    elif all(
        block.is_patchable and options.keeps_dtype(block.layout.dtype) for block in source.selected_blocks
    ):
        write_patched(file, source, frames, options)
    else:
        write_transcoded(file, source, frames, options)
