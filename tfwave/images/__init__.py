"""Reading and writing image files: pixels, frames and metadata."""

from tfwave.images.discovery import find_images, find_originals, find_pairs, is_image, is_paired_directory
from tfwave.images.formats import open_image, read_frames
from tfwave.images.frame import Frame, FramePosition, Mosaic
from tfwave.images.options import ReadOptions
from tfwave.images.pixels import to_float32, to_gray
from tfwave.images.reader import FileError, FrameHeader, ImageReader

__all__ = [
    "FileError",
    "Frame",
    "FrameHeader",
    "FramePosition",
    "ImageReader",
    "Mosaic",
    "ReadOptions",
    "find_images",
    "find_originals",
    "find_pairs",
    "is_image",
    "is_paired_directory",
    "open_image",
    "read_frames",
    "to_float32",
    "to_gray",
]
