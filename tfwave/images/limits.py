"""Rejecting headers that claim more pixels than memory or their file can hold."""

from contextlib import suppress
from pathlib import Path

from tfwave.errors import InputError

MAX_FRAME_PIXELS = 10**9
MAX_FRAME_BYTES = 16 * 10**9
# The largest ratio of decoded to encoded size that the Deflate format can express.
MAX_DEFLATE_RATIO = 1032

# The decoded input, the result, and the codec's buffer are in memory together.
_FRAME_COPY_COUNT = 3
_INDEX_BYTES_PER_FRAME = 200
_MIN_CHECKED_BYTES = 2**24
_CGROUP_LIMIT_PATHS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, given RAM, swap, rlimits and its container."""
    import psutil

    process = psutil.Process()
    usage = process.memory_info()
    limits = [psutil.virtual_memory().available + psutil.swap_memory().free]
    if psutil.LINUX:
        for resource, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                limits.append(limit - used)
        for path in _CGROUP_LIMIT_PATHS:
            with suppress(FileNotFoundError, ValueError):  # Without a limit, the file is absent or "max".
                limits.append(int(path.read_text()) - usage.rss)
    return max(min(limits), 0)


def check_memory(frame_bytes: int, description: str) -> None:
    """Check that a frame can be decoded, denoised and encoded in the available memory.

    Args:
        frame_bytes: The decoded size of everything that the codec decodes at once.
        description: The subject of the error message, such as "a frame of 9 x 9 pixels".

    Raises:
        InputError: If it cannot.
    """
    required = _FRAME_COPY_COUNT * frame_bytes
    if frame_bytes > _MIN_CHECKED_BYTES and required > (available := get_available_memory()):
        raise InputError(
            f"{description} needs {required / 2**30:.1f} GiB of memory, "
            f"but {available / 2**30:.1f} GiB is available"
        )


def check_frame_count(frame_count: int) -> None:
    """Raise InputError if the index of `frame_count` frames does not fit in the available memory."""
    check_memory(frame_count * _INDEX_BYTES_PER_FRAME, f"the index of {frame_count:,} frames")


def check_stored_size(decoded_bytes: int, stored_bytes: int, max_ratio: float) -> None:
    """Check that encoded data is long enough for the pixels that its header claims.

    Args:
        decoded_bytes: The size of the pixels according to the header.
        stored_bytes: The size of the encoded data.
        max_ratio: The largest compression ratio that the encoding can reach.

    Raises:
        InputError: If the data is too short.
    """
    if decoded_bytes > stored_bytes * max_ratio:
        raise InputError(
            f"the header claims {decoded_bytes:,} bytes of pixels, "
            f"which {stored_bytes:,} bytes of encoded data cannot hold"
        )
