"""Denoising one file: decode, denoise and encode its frames as a stream."""

import math
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from tfwave import __version__
from tfwave.atomic import open_atomic
from tfwave.batch.jobs import FileOptions, Job, JobResult, Status
from tfwave.batch.output_dtype import promote_dtype, read_samples
from tfwave.batch.previews import create_preview, get_preview_index
from tfwave.batch.provenance import FileFingerprint, attach_provenance
from tfwave.errors import InputError
from tfwave.images.conversion import convert_reader, supports_dtype, write_frames
from tfwave.images.formats import Format, detect_format, open_image, select_output_format
from tfwave.images.frame import Frame
from tfwave.images.options import WriteOptions
from tfwave.images.reader import ImageReader, wrap_file_errors
from tfwave.permissions import create_directory

if TYPE_CHECKING:
    from tfwave.inference import Denoiser, DenoiseResult

DEFAULT_OPTIONS = FileOptions()


class ModelFailure(BaseException):
    """Carries an error of the model or its server past the handlers that attribute errors to a file."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextmanager
def wrap_model_errors(*file_errors: type[Exception]) -> Iterator[None]:
    """Raise any exception as a `ModelFailure`, except instances of `file_errors`."""
    try:
        yield
    except file_errors:
        raise
    except Exception as error:
        raise ModelFailure(error) from error


def denoise_file(
    input_path: str | Path,
    output_path: str | Path,
    denoiser: Denoiser,
    options: FileOptions = DEFAULT_OPTIONS,
    *,
    progress: Callable[[float], None] = lambda fraction: None,
    preview: bool = False,
) -> JobResult:
    """Denoise one file. The output has the same bytes as that of `tfwave denoise`.

    Args:
        input_path: An image in any supported format.
        output_path: The file to create. An extension that differs from the input's selects the format.
        denoiser: The model and its settings.
        options: How the file is read and written.
        progress: Called with each newly finished fraction of the file.
        preview: Whether the result gets a `comparison`.

    Returns:
        The estimated noise, and notes on what was copied, dropped or converted.

    Raises:
        FileError: If the input cannot be read, the output exists or cannot be written, or the output's
            format would lose data. Errors of the model propagate unchanged.
    """
    pipeline = FilePipeline(Job(Path(input_path), Path(output_path), 0, None), options, progress, preview)
    try:
        return pipeline.run(lambda: denoiser)
    except ModelFailure as failure:
        raise failure.error from None


class FilePipeline:
    """Runs one job, and accumulates statistics of its frames.

    Args:
        job: The file to denoise.
        options: How it is read and written.
        progress: Called with each newly finished fraction of the file.
        preview: Whether the result gets a `comparison`.
    """

    def __init__(
        self, job: Job, options: FileOptions, progress: Callable[[float], None], preview: bool
    ) -> None:
        self._job, self._options, self._progress, self._preview = job, options, progress, preview
        self._pixel_count = 0
        self._noise_energy = self._removed_energy = 0.0
        self._preview_frames: list[Frame] = []

    def run(
        self,
        get_denoiser: Callable[[], Denoiser],
        reserve_memory: Callable[[int], AbstractContextManager[object]] = nullcontext,
    ) -> JobResult:
        """Write the job's output.

        Args:
            get_denoiser: Called once the input's header has been validated.
            reserve_memory: Called with the size of the largest frame; held while frames are in memory.

        Returns:
            The result, with the status `DENOISED`.

        Raises:
            FileError: If this file cannot be processed.
            ModelFailure: If the model fails, which would also affect every other file.
        """
        job = self._job
        with wrap_file_errors(job.input), ExitStack() as input_files:
            source, reader, output_format = self._open_reader(input_files, "auto")
            stream = input_files.enter_context(job.input.open("rb"))
            input_fingerprint = FileFingerprint.compute(stream) if job.settings is not None else None
            denoiser = get_denoiser()
            if denoiser.neighbors != "auto":  # It determines the order in which a stack is read.
                source, reader, output_format = self._open_reader(input_files, denoiser.neighbors)
            with (
                reserve_memory(max(header.bytes for header in reader.layouts)),
                wrap_file_errors(job.input, f"cannot write {job.output}"),
            ):
                create_mirrored_directories(job)
                with open_atomic(job.output, sources=[job.input], replace=bool(job.replace_reason)) as file:
                    notes = self._write(file, stream, source, reader, output_format, denoiser)
                    result = self._create_result(notes)
                    if self._preview:
                        with wrap_file_errors(job.input, "cannot be shown in the report"):
                            result = replace(result, comparison=create_preview(reader, *self._preview_frames))
                    input_files.close()  # Windows cannot replace a file that is open.
                    if input_fingerprint:
                        attach_provenance(file, job, input_fingerprint, result)
        return result

    def _open_reader(self, stack: ExitStack, neighbors: str) -> tuple[ImageReader, ImageReader, Format]:
        """Return the input's reader, the reader that converts it to the output's format, and that format."""
        job = self._job
        reader = stack.enter_context(open_image(job.input, self._options.get_read_options(neighbors)))
        self._check_pixel_limit(reader)
        output_format = select_output_format(job.input, job.output)
        return reader, convert_reader(reader, output_format), output_format

    def _write(
        self,
        file: BinaryIO,
        stream: BinaryIO,
        source: ImageReader,
        reader: ImageReader,
        output_format: Format,
        denoiser: Denoiser,
    ) -> list[str]:
        """Write the output to `file`, and return the notes. `stream` is the open input file."""
        job, options = self._job, self._options
        frames = reader.frames()
        notes: list[str] = []
        if options.dtype not in ("auto", "same"):
            _check_dtype(reader, output_format, options.dtype)
            denoiser = denoiser.replace(dtype=options.dtype)
        elif options.dtype == "auto" and denoiser.dtype is None and _is_promotable(reader, output_format):
            samples, frames = read_samples(source, frames, denoiser.neighbors)
            with wrap_model_errors(InputError, MemoryError):
                denoiser, notes = promote_dtype(denoiser, samples, reader.dtype_specific_content)
            del samples
        write_options = WriteOptions(
            quality=options.quality,
            dtype=None if denoiser.dtype is None else np.dtype(denoiser.dtype),
            provenance=_describe_settings(denoiser),
            temporary_directory=job.output.parent,
        )
        # Encoding a photograph again could lose data. A copy of a scientific file could join its dataset.
        is_copy = (
            denoiser.strength == 0
            and all(value is None for value in (denoiser.chroma_strength, denoiser.dtype, options.quality))
            and output_format.depth is not None
            and output_format == detect_format(job.input)
        )
        with closing(self._denoise_frames(reader, frames, denoiser)) as results:
            if not is_copy:
                write_frames(file, job.output.name, reader, output_format, results, write_options)
                return notes + reader.notes
            for _ in results:  # Only estimates the noise.
                pass
        stream.seek(0)
        shutil.copyfileobj(stream, file)
        return []

    def _check_pixel_limit(self, reader: ImageReader) -> None:
        limit = self._options.max_pixels
        if limit is not None and (pixel_count := _count_pixels(reader)) > limit:
            raise InputError(f"its {pixel_count} pixels exceed max_pixels={limit}")

    def _denoise_frames(
        self, reader: ImageReader, frames: Iterator[Frame], denoiser: Denoiser
    ) -> Generator[Frame]:
        total_pixels = _count_pixels(reader)
        preview_index = get_preview_index(reader) if self._preview else None

        def read_frames() -> Iterator[Frame]:
            for index, frame in enumerate(frames):
                if index == preview_index:
                    self._preview_frames.append(frame)
                yield frame

        with wrap_model_errors(InputError, MemoryError):
            results = denoiser.stream(read_frames(), lambda count: self._progress(count / total_pixels))
            for index, result in enumerate(results):
                self._accumulate_statistics(result)
                if index == preview_index:
                    self._preview_frames.append(result.frame)
                yield result.frame

    def _accumulate_statistics(self, result: DenoiseResult) -> None:
        pixel_count = math.prod(result.frame.pixels.shape[:2])
        self._pixel_count += pixel_count
        self._noise_energy += pixel_count * result.noise * result.noise
        self._removed_energy += pixel_count * result.removed * result.removed

    def _create_result(self, notes: list[str]) -> JobResult:
        job = self._job
        noise = math.sqrt(self._noise_energy / self._pixel_count)
        removed = math.sqrt(self._removed_energy / self._pixel_count)
        return JobResult(
            job.input, Status.DENOISED, job.replace_reason, job.output, noise, removed, notes=tuple(notes)
        )


def create_mirrored_directories(job: Job) -> None:
    """Create the directories of `job.output` that mirror input directories, with their permissions."""
    for level in reversed(range(job.mirror_depth)):
        create_directory(job.output.parents[level], job.input.parents[level])


def _check_dtype(reader: ImageReader, output_format: Format, dtype: str) -> None:
    if reader.is_camera_raw and dtype != "uint16":
        raise InputError(f"dtype={dtype} is not supported for camera raw files, which are denoised as uint16")
    if not supports_dtype(output_format, np.dtype(dtype)):
        raise InputError(f"{output_format.name} cannot store {dtype}; add --format tif")


def _is_promotable(reader: ImageReader, output_format: Format) -> bool:
    has_integers = any(header.dtype.kind != "f" for header in reader.layouts)
    # Viewers expect the floats of 8-bit color, and of images with alpha, to range from 0 to 1.
    is_excluded = reader.is_camera_raw or any(
        header.cmyk or header.alpha or (header.rgb and header.dtype == np.uint8) for header in reader.layouts
    )
    return has_integers and not is_excluded and supports_dtype(output_format, np.dtype(np.float32))


def _describe_settings(denoiser: Denoiser) -> str:
    """Return the line that scientific formats record. It names no directory and no server."""
    names = "strength", "noise_scale", "chroma_strength", "neighbors", "mosaic"
    values = {"model": denoiser.model_name} | {name: getattr(denoiser, name) for name in names}
    settings = " ".join(f"{name}={value}" for name, value in values.items() if value is not None)
    return f"Denoised by tfwave {__version__}: {settings}"


def _count_pixels(reader: ImageReader) -> int:
    return sum(header.height * header.width for header in reader.layouts)
