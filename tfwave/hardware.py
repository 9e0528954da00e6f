"""The processors that tfwave may use. Only `configure_tensorflow` imports a framework."""

import contextlib
import functools
import os
from pathlib import Path

_thread_limit: int | None = None


@functools.cache
def has_bfloat16() -> bool:
    """Return whether Linux reports native bfloat16 on this CPU. Without it, float32 is faster."""
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text().split()


def set_thread_limit(thread_count: int | None) -> None:
    """Limit the CPU threads of every `Denoiser` that this process creates from now on.

    TensorFlow fixes its thread count when it first runs, so call this early.

    Args:
        thread_count: The limit, which takes precedence over OMP_NUM_THREADS. None removes it.

    Raises:
        ValueError: If `thread_count` is not a positive integer or None.
    """
    global _thread_limit
    if thread_count is not None and (not isinstance(thread_count, int) or thread_count < 1):
        raise ValueError(f"thread_count must be a positive integer or None; got {thread_count!r}")
    _thread_limit = thread_count


def get_cpu_count() -> int:
    """Return the usable cores, by CPU affinity, cgroup quota, and `set_thread_limit` or OMP_NUM_THREADS."""
    # OpenMP takes a list, whose first entry is for the outermost level.
    openmp_limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = _thread_limit or (int(openmp_limit) if openmp_limit.isdecimal() else 0)
    available = _count_available_cpus()
    return min(available, limit or available)


@functools.cache
def _count_available_cpus() -> int:
    import loky

    return int(loky.cpu_count())


def may_have_gpu() -> bool:
    """Return whether a GPU driver is present, so that importing TensorFlow to ask is worthwhile."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))


def configure_tensorflow(exact_float32: bool = False) -> None:
    """Make TensorFlow honor `get_cpu_count` and allocate GPU memory on demand.

    Settings that the host program has made, or that are fixed because TensorFlow has run, stay as they are.

    Args:
        exact_float32: Also disable TensorFloat-32, whose products have a 10-bit mantissa, for the process.
    """
    import tensorflow as tf

    if exact_float32:
        tf.config.experimental.enable_tensor_float_32_execution(False)
    threading, cpu_count = tf.config.threading, get_cpu_count()
    # TensorFlow raises RuntimeError once it is initialized, and ValueError for a GPU with virtual devices.
    with contextlib.suppress(RuntimeError, ValueError):
        if cpu_count < (os.process_cpu_count() or 1):
            threading.set_intra_op_parallelism_threads(
                threading.get_intra_op_parallelism_threads() or cpu_count
            )
            threading.set_inter_op_parallelism_threads(
                threading.get_inter_op_parallelism_threads() or cpu_count
            )
        for gpu in tf.config.list_physical_devices("GPU"):
            if tf.config.experimental.get_memory_growth(gpu) is None:
                tf.config.experimental.set_memory_growth(gpu, True)
