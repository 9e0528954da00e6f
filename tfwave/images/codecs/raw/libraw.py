"""Opening data with LibRaw, within the thread limit."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfwave.errors import import_extra
from tfwave.hardware import get_cpu_count

rawpy = import_extra("rawpy", "raw", "Camera raw")
threadpoolctl = import_extra("threadpoolctl", "raw", "Camera raw")

_IMPORTING_PROCESS_ID = os.getpid()
_OPENMP = threadpoolctl.ThreadpoolController().select(user_api="openmp")


@contextmanager
def open_raw(buffer: io.BytesIO) -> Iterator[Any]:
    """Yield a `rawpy.RawPy` that has parsed the header in `buffer`, and close `buffer` to free its memory.

    Raises:
        rawpy.LibRawError: If LibRaw cannot read the data.
    """
    # OpenMP's thread pool does not survive a fork: a child that used it would deadlock.
    thread_count = get_cpu_count() if os.getpid() == _IMPORTING_PROCESS_ID else 1
    with _OPENMP.limit(limits=thread_count), rawpy.RawPy() as raw:
        with buffer:
            buffer.seek(0)
            raw.open_buffer(buffer)
        yield raw
