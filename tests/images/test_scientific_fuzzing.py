"""Seeded fuzzing of TIFF and FITS headers. Set TFWAVE_FUZZ_CASES for a longer run."""

import io
import os
import random
import re
import struct
import tracemalloc

import numpy as np
import pytest
import tifffile

from tfwave.images import FileError, ReadOptions, open_image, read_frames
from tfwave.images.conversion import convert_reader, write_frames
from tfwave.images.formats import detect_format
from tfwave.images.options import WriteOptions
from tfwave.images.reader import wrap_file_errors

CASE_COUNT = int(os.environ.get("TFWAVE_FUZZ_CASES", "15"))
REGRESSION_SEEDS = {37, 68, 124, 142, 236, 237}
MEMORY_LIMIT = 2**26
NUMBERS = [0, 1, 2, 3, 5, 16, 255, 1000, 30000, 65535, 2000000000, 2**31, 2**32 - 1]
STACK = np.random.default_rng(0).integers(0, 256, (2, 2, 16, 16), "uint8")
TIFF_SETTINGS = {
    "shaped": {"metadata": {"axes": "TZYX"}, "compression": "zlib"},
    "channels_last": {"metadata": {"axes": "ZYXC"}},
    "imagej": {"imagej": True, "truncate": True},
    "ome": {"ome": True, "tile": (16, 16), "compression": "lzw"},
    "palette": {"colormap": np.random.default_rng(0).integers(0, 2**16, (3, 256), "uint16")},
    "volumetric": {"volumetric": True, "tile": (2, 16, 16), "compression": "zstd"},
}

pytestmark = pytest.mark.filterwarnings("ignore")


def mutate_tiff(content, rng):
    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        offsets = [tag.offset for page in tiff.pages for tag in page.aspage().tags]
        description = tiff.pages.first.tags["ImageDescription"]
    content = bytearray(content)
    for _ in range(rng.randint(0, 2)):
        field, code = rng.choice([(0, "H"), (2, "H"), (4, "I"), (8, "I"), (8, "I"), (8, "I"), (12, "I")])
        value = rng.choice([*NUMBERS, rng.randrange(254, 340), rng.randrange(len(content))])
        struct.pack_into(
            "<" + code, content, rng.choice(offsets) + field, value % 256 ** struct.calcsize(code)
        )
    if rng.random() < 0.4:
        text = description.value.encode()
        number = rng.choice(list(re.finditer(rb'(?<=[=\[" ])\d+', text)))
        text = text[: number.start()] + b"%d" % rng.choice([*NUMBERS, -1]) + text[number.end() :] + b"\0"
        struct.pack_into("<II", content, description.offset + 4, len(text), len(content))
        content += text
    return content


def mutate_fits(content, rng):
    content = bytearray(content)
    offsets = [offset for offset in range(0, len(content), 80) if content[offset + 8 : offset + 10] == b"= "]
    for offset in rng.sample(offsets, rng.randint(1, 2)):
        value = rng.choice([*NUMBERS, -1, -2880, 1.5, "T", "'x'", "", "1e999"])
        content[offset + 10 : offset + 80] = f"{value:>20}".ljust(70).encode()
    return content


def check_mutations(path, mutate, monkeypatch):
    """Each mutant must raise FileError or give a readable output, within the memory limit."""
    monkeypatch.setattr("tfwave.images.limits.get_available_memory", lambda: MEMORY_LIMIT)
    content, target, output = path.read_bytes(), detect_format(path), path.with_stem("output")
    list(read_frames(path))
    accepted_count, failures = 0, {}
    for seed in sorted({*range(CASE_COUNT), *REGRESSION_SEEDS}):
        path.write_bytes(mutate(content, random.Random(seed)))
        options = WriteOptions(dtype=np.dtype("float32") if seed % 2 else None, provenance="tfwave")
        tracemalloc.start()
        try:
            with open_image(path, ReadOptions(neighbors="auto")) as reader, output.open("w+b") as file:
                source = convert_reader(reader, target)
                frames = (
                    type(frame)(frame.pixels.astype(options.dtype or frame.pixels.dtype))
                    for frame in source.frames()
                )
                with wrap_file_errors(path):
                    write_frames(file, output.name, source, target, frames, options)
        except FileError as error:
            cause = error.__cause__
        else:
            cause, accepted_count = None, accepted_count + 1
            try:
                assert list(read_frames(output))
            except FileError as error:
                failures[seed] = f"unreadable output: {error.cause}"
        finally:
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        if isinstance(cause, MemoryError | RecursionError) or peak_bytes > 2 * MEMORY_LIMIT:
            failures[seed] = f"{cause!r} after {peak_bytes} bytes"
    assert failures == {}
    assert 0 < accepted_count < len({*range(CASE_COUNT), *REGRESSION_SEEDS})


@pytest.mark.parametrize("kind", TIFF_SETTINGS)
def test_tiff_survives_mutated_headers(tmp_path, monkeypatch, kind):
    tifffile.imwrite(path := tmp_path / "a.tif", STACK, **TIFF_SETTINGS[kind])
    check_mutations(path, mutate_tiff, monkeypatch)


@pytest.mark.parametrize("compression", [None, "RICE_1", "GZIP_1"])
def test_fits_survives_mutated_headers(tmp_path, monkeypatch, compression):
    fits, stack = pytest.importorskip("astropy.io.fits"), STACK[..., :2, :].astype("uint16")
    image = fits.CompImageHDU(stack, compression_type=compression) if compression else fits.ImageHDU(stack)
    fits.HDUList([fits.PrimaryHDU(), image, fits.ImageHDU(STACK, name="DQ")]).writeto(
        path := tmp_path / "a.fits"
    )
    check_mutations(path, mutate_fits, monkeypatch)
