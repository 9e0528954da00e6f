"""Reading a TIFF frame by frame."""

import io
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tfwave.errors import InputError
from tfwave.images.codecs.tiff.pages import Block, find_blocks, open_tiff, read_page
from tfwave.images.codecs.tiff.series import find_positions
from tfwave.images.codecs.tiff.tags import (
    DESCRIPTION_TAG,
    EXIF_TAGS,
    OFFSET_TAGS,
    Directories,
    extend_first_ifd,
    read_exif_directories,
)
from tfwave.images.frame import FramePosition
from tfwave.images.pixels import change_depth
from tfwave.images.reader import Metadata, RandomAccessReader

_METADATA_KINDS = {"ome": "OME", "imagej": "ImageJ", "geotiff": "GeoTIFF", "micromanager": "Micro-Manager"}


class Reader(RandomAccessReader):
    """A TIFF file.

    Attributes:
        blocks: Every block of the file.
        selected_blocks: The blocks whose frames are read. They include previews after `keep_format`.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.tiff = open_tiff(path)
        self.keeps_format = False
        self._cached_block: tuple[Block, np.ndarray] | None = None
        try:
            self.blocks = find_blocks(self.tiff)
            images = [block for block in self.blocks if not block.is_ancillary]
            if not images:
                raise InputError("the TIFF has no image to denoise")
            self._select_blocks([block for block in images if not block.is_preview] or images)
            self.format_specific_content = [
                f"the {name} metadata"
                for kind, name in _METADATA_KINDS.items()
                if getattr(self.tiff, f"is_{kind}")
            ]
        except BaseException:
            self.close()
            raise
        if len(images) < len(self.blocks):
            self.format_specific_content.append("the masks and depth maps")
        if len(self.selected_blocks) < len(images):
            self.format_specific_content.append("the reduced-resolution pages")

    def keep_format(self) -> None:
        self.keeps_format = True
        if any(block.is_ancillary for block in self.blocks):
            self.add_note("copied the masks and depth maps")
        self.dtype_specific_content = self._find_calibration()
        previews = [block for block in self.blocks if not (block.is_selected or block.is_ancillary)]
        if all(block.is_patchable for block in self.selected_blocks):
            # A thumbnail in another encoding does not justify transcoding the file.
            if not all(block.is_patchable for block in previews):
                self.add_note("copied a thumbnail")
            previews = [block for block in previews if block.is_patchable]
        if previews:
            for block in previews:
                block.is_selected = True
            self._select_blocks([block for block in self.blocks if block.is_selected])
            self.__dict__.pop("positions", None)
            self.configure(self.options)

    def _find_calibration(self) -> str:
        """Return a noun phrase for the calibration that only a patched copy preserves, or ""."""
        page = self.tiff.pages.first
        if page.is_imagej and "\ncf=" in page.description:
            return "ImageJ's intensity calibration"
        is_patchable = all(block.is_patchable for block in self.selected_blocks)
        return next(
            (f"the tag {tag.name}" for tag in page.tags if is_patchable and tag.code in OFFSET_TAGS), ""
        )

    def _select_blocks(self, blocks: list[Block]) -> None:
        self.selected_blocks = blocks
        for block in blocks:
            block.is_selected = True
        self._frames = [(block, index) for block in blocks for index in range(block.frame_count)]
        self.layouts = [block.layout for block, _ in self._frames]

    @cached_property
    def positions(self) -> list[FramePosition | None]:
        by_offset = find_positions(self.tiff, self.path, self.blocks)
        return [
            positions[index] if index < len(positions := by_offset.get(block.page_offsets[0], ())) else None
            for block, index in self._frames
        ]

    @cached_property
    def metadata(self) -> Metadata:
        page = read_page(self.tiff, self.selected_blocks[0].page_offsets[0])
        xmp = page.tags.valueof("XMP", b"")
        dpi = page.get_resolution("inch") if page.resolutionunit != 1 and "XResolution" in page.tags else None
        xmp = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
        return Metadata(page.iccprofile or b"", self._build_exif(page), xmp, dpi)

    def _build_exif(self, page: Any) -> bytes:
        from PIL import Image

        exif = Image.Exif()
        # These descriptions define the page structure, so they are invalid in any other file.
        is_structural = page.is_ome or page.is_imagej or page.is_shaped
        for tag in EXIF_TAGS:
            if (value := page.tags.valueof(tag)) and not (tag == DESCRIPTION_TAG and is_structural):
                exif[tag] = value.encode() if isinstance(value, str) else value
        directories = self.read_exif_directories()
        if not (exif or directories):
            return b""
        block = io.BytesIO(exif.tobytes().removeprefix(b"Exif\0\0"))
        extend_first_ifd(block, directories, "")
        return block.getvalue()

    def read_exif_directories(self) -> Directories:
        """Return the EXIF and GPS directories of the first image."""
        with self.path.open("rb") as file:
            return read_exif_directories(file, self.selected_blocks[0].page_offsets[0])

    def decode_frame(self, index: int) -> np.ndarray:
        block, index = self._frames[index]
        if block.data_offset:
            pixels = self._read_contiguous_frame(block, block.data_offset + index * block.layout.bytes)
        elif block.frame_count == 1:
            pixels = self.decode_block(block)[0]
        else:
            if not self._cached_block or self._cached_block[0] is not block:
                self._cached_block = block, self.decode_block(block)
            pixels = self._cached_block[1][index]
        if block.is_inverted and not self.keeps_format:
            return np.dstack([~pixels[..., :1], pixels[..., 1:]])
        return pixels

    def _read_contiguous_frame(self, block: Block, offset: int) -> np.ndarray:
        layout, file = block.layout, self.tiff.filehandle
        file.seek(offset)
        values = file.read_array(
            layout.dtype.newbyteorder(self.tiff.byteorder), layout.bytes // layout.dtype.itemsize
        )
        if block.is_planar:
            return np.moveaxis(values.reshape(-1, layout.height, layout.width), 0, -1)
        return values.reshape(layout.height, layout.width, -1)

    def decode_block(self, block: Block) -> np.ndarray:
        """Return the frames of `block` as frames x height x width x samples."""
        layout, pages = block.layout, [read_page(self.tiff, offset) for offset in block.page_offsets]
        arrays = [np.moveaxis(page.asarray(squeeze=False), 0, -1) for page in pages]
        pixels = arrays[0] if len(arrays) == 1 else np.stack(arrays)
        pixels = pixels.reshape(block.frame_count, layout.height, layout.width, -1)
        if block.is_palette:
            table = np.asarray(pages[0].colormap)
            colors = (table >> 8 if table.max() > 255 else table).T.astype(np.uint8)
            return np.concatenate([colors[pixels[..., 0]], pixels[..., 1:]], axis=-1)
        if layout.bits:
            return change_depth(pixels.view(layout.dtype), layout.bits, 8 * layout.dtype.itemsize)
        return pixels

    def close(self) -> None:
        self.tiff.close()
