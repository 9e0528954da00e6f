"""Running jobs concurrently, so that one file is decoded or encoded while another is in the network."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from tfwave.atomic import remove_partial_files
from tfwave.batch.jobs import FileOptions, Job, JobResult, Status
from tfwave.batch.pipeline import DEFAULT_OPTIONS, FilePipeline, ModelFailure, wrap_model_errors
from tfwave.batch.previews import create_preview_from_files
from tfwave.batch.provenance import ProvenanceError, get_origin, read_provenance
from tfwave.batch.stores import run_store_job
from tfwave.hardware import get_cpu_count
from tfwave.images.reader import FileError

if TYPE_CHECKING:
    from tfwave.inference import Denoiser

# Files run concurrently while their largest frames total at most this; a larger file runs alone.
_MAX_CONCURRENT_BYTES = 200 * 10**6
_MAX_CONCURRENT_FILES = 8


def run(
    steps: Sequence[Job | JobResult],
    load_denoiser: Callable[[], Denoiser],
    *,
    options: FileOptions = DEFAULT_OPTIONS,
    progress: Callable[[float], None] = lambda size: None,
    previews: int = 0,
) -> Generator[JobResult]:
    """Execute a plan. Closing the generator cancels the remaining jobs.

    Args:
        steps: The result of `plan`.
        load_denoiser: Called once, when the first readable file needs the model.
        options: How files are read and written.
        progress: Called from any thread with each amount of finished work, in the units of `Job.size`.
        previews: How many results get a `comparison`.

    Yields:
        The result of each step, in order. An error in one file gives a failed result for that file only.

    Raises:
        Exception: Any error of the model or its server. It ends the run.
    """
    remove_partial_files(step.output for step in steps if isinstance(step, Job))
    preview_indices = set([index for index, step in enumerate(steps) if step.output][:previews])
    runner = _Runner(load_denoiser, options, progress)
    cpu_count = get_cpu_count()
    # With a limit of one thread, encoding a file while the next is in the network would use a second core.
    with ThreadPoolExecutor(min(cpu_count + 1, _MAX_CONCURRENT_FILES) if cpu_count > 1 else 1) as pool:
        try:
            for future in [
                pool.submit(runner.run_step, step, index in preview_indices)
                for index, step in enumerate(steps)
            ]:
                with suppress(_Cancelled):
                    yield future.result()
        finally:
            runner.is_cancelled = True
            pool.shutdown(cancel_futures=True)
    if runner.model_error:
        raise runner.model_error


class _Cancelled(BaseException):
    """Unwinds a job when the run ends. It is not an `Exception`, so it is not attributed to the file."""


class _Runner:
    """The state that the worker threads of one run share."""

    def __init__(
        self, load_denoiser: Callable[[], Denoiser], options: FileOptions, progress: Callable[[float], None]
    ) -> None:
        self._load_denoiser, self._options, self._progress = load_denoiser, options, progress
        self._denoiser: Denoiser | None = None
        self._load_lock = threading.Lock()
        self._memory = _MemoryLimiter(_MAX_CONCURRENT_BYTES)
        self.is_cancelled = False
        self.model_error: Exception | None = None

    def run_step(self, step: Job | JobResult, preview: bool) -> JobResult:
        self._check_cancelled()
        result = self._run_job(step, preview) if isinstance(step, Job) else step
        if preview and result.status == Status.SKIPPED and result.output:
            with suppress(FileError), self._memory.reserve(_MAX_CONCURRENT_BYTES):
                comparison = create_preview_from_files(
                    result.input, result.output, self._options.get_read_options()
                )
                return replace(result, comparison=comparison)
        return result

    def _run_job(self, job: Job, preview: bool) -> JobResult:
        finished_fraction = 0.0

        def advance(fraction: float) -> None:
            nonlocal finished_fraction
            self._check_cancelled()
            finished_fraction += fraction
            self._progress(fraction * job.size)

        pipeline = FilePipeline(job, self._options, advance, preview)
        try:
            with self._cancel_on_model_failure():
                if job.input.is_dir():
                    return run_store_job(job, self._get_denoiser(), self._options, advance)
                return _find_concurrent_result(job) or pipeline.run(self._get_denoiser, self._memory.reserve)
        except FileError as error:
            return _find_concurrent_result(job) or JobResult(job.input, Status.FAILED, error.cause)
        finally:
            self._progress((1 - finished_fraction) * job.size)

    def _get_denoiser(self) -> Denoiser:
        with self._load_lock, self._cancel_on_model_failure(), wrap_model_errors():
            self._check_cancelled()
            if self._denoiser is None:
                self._denoiser = self._load_denoiser()
            return self._denoiser

    @contextmanager
    def _cancel_on_model_failure(self) -> Iterator[None]:
        try:
            yield
        except ModelFailure as failure:
            self.model_error, self.is_cancelled = self.model_error or failure.error, True
            raise _Cancelled from failure

    def _check_cancelled(self) -> None:
        if self.is_cancelled:
            raise _Cancelled


def _find_concurrent_result(job: Job) -> JobResult | None:
    """Return a skipped result if another process has finished `job` since it was planned."""
    with suppress(ProvenanceError, OSError):
        if record := read_provenance(job.output):
            if record.origin == job.output.name == get_origin(job.input, job.output):
                return record.create_skipped_result(job.input, job.output)  # It was denoised in place.
            if not job.replace_reason and record.settings == job.settings and record.input.matches(job.input):
                return record.create_skipped_result(job.input, job.output)
    return None


class _MemoryLimiter:
    """Admits reservations in order while their sum fits `capacity`. A single one is always admitted."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._reserved = capacity, 0
        self._queue_lock, self._released = threading.Lock(), threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        with self._queue_lock, self._released:
            self._released.wait_for(lambda: not self._reserved or self._reserved + size <= self._capacity)
            self._reserved += size
        try:
            yield
        finally:
            with self._released:
                self._reserved -= size
                self._released.notify()
