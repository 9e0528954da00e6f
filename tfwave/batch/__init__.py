"""Denoising files and directories: choosing output paths, resuming, and processing files concurrently."""

from tfwave.batch.executor import run
from tfwave.batch.jobs import FileOptions, Job, JobResult, Status
from tfwave.batch.output_paths import get_output_path, parse_format
from tfwave.batch.pipeline import denoise_file
from tfwave.batch.planner import plan

__all__ = [
    "FileOptions",
    "Job",
    "JobResult",
    "Status",
    "denoise_file",
    "get_output_path",
    "parse_format",
    "plan",
    "run",
]
