"""Seeded mutation of files. Set TFWAVE_FUZZ_CASES for a longer run."""

import os
import traceback
import zlib
from pathlib import Path

import tfwave
from tfwave.errors import InputError

CASE_COUNT = int(os.environ.get("TFWAVE_FUZZ_CASES", "60"))
BOUNDARY_VALUES = [b"\0", b"\1", b"\xff", b"\x80", b"\0\0", b"\xff\xff", bytes(4), b"\xff" * 4, b"\0\0\0\1"]


def repair_png_checksums(data):
    start = 8
    while (end := start + 8 + int.from_bytes(data[start : start + 4])) + 4 <= len(data):
        data[end : end + 4] = zlib.crc32(data[start + 4 : end]).to_bytes(4)
        start = end + 4


def mutate(data, rng):
    data = data.copy()
    for _ in range(rng.choice([1, 1, 2, 4])):
        offset, operation = rng.randrange(12, len(data)), rng.random()
        if operation < 0.85:
            value = rng.choice(BOUNDARY_VALUES) if operation < 0.5 else rng.randbytes(1)
            data[offset : offset + len(value)] = value
        elif operation < 0.93:
            del data[offset : offset + rng.randrange(1, 16)]
        else:
            data[offset:offset] = data[rng.randrange(len(data)) :][: rng.randrange(1, 64)]
    if data.startswith(b"\x89PNG"):
        repair_png_checksums(data)
    return data


def is_unexplained(error):
    """Return whether tfwave's own code raised the cause of `error` without a message for the user."""
    cause = error.__cause__ or error
    origin = Path(traceback.extract_tb(cause.__traceback__)[-1].filename)
    is_from_codec = type(cause).__module__.startswith("imagecodecs")
    return (
        not isinstance(cause, InputError)
        and not is_from_codec
        and Path(tfwave.__file__).parent in origin.parents
    )
