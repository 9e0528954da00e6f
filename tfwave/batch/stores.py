"""Running a job whose input is an OME-Zarr store. The store itself holds the provenance."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tfwave import chunked
from tfwave.batch.jobs import FileOptions, Job, JobResult, Status
from tfwave.batch.output_dtype import promote_dtype
from tfwave.batch.pipeline import create_mirrored_directories
from tfwave.errors import InputError
from tfwave.images.reader import wrap_file_errors

if TYPE_CHECKING:
    from tfwave.inference import Denoiser


def run_store_job(
    job: Job, denoiser: Denoiser, options: FileOptions, progress: Callable[[float], None]
) -> JobResult:
    """Denoise a store, resuming an interrupted run.

    Args:
        job: The store and its output.
        denoiser: The model and its settings.
        options: The output dtype and the Dask scheduler.
        progress: Called with each newly finished fraction of the store.

    Returns:
        The result, which is skipped if the output is up to date.

    Raises:
        FileError: If the store is invalid, or the output cannot be written.
    """
    with wrap_file_errors(job.input, f"cannot write {job.output}"):
        if options.axes:
            raise InputError("--axes does not apply to OME-Zarr, whose metadata names every axis")
        notes: list[str] = []
        if options.dtype == "auto":
            denoiser, notes = promote_dtype(denoiser, chunked.read_samples(job.input, denoiser))
        elif options.dtype != "same":
            denoiser = denoiser.replace(dtype=options.dtype)
        create_mirrored_directories(job)
        result = chunked.denoise_store(
            job.input,
            job.output,
            denoiser,
            job.settings or {},
            overwrite=bool(job.replace_reason),
            scheduler=options.scheduler,
            progress=progress,
        )
    status = Status.DENOISED if result.block_count else Status.SKIPPED
    return JobResult(job.input, status, str(result), job.output, notes=tuple(notes))
