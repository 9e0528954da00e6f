"""The HTML page that `tfwave denoise --report` writes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tfwave.atomic import write_atomic
from tfwave.batch.jobs import JobResult, Settings, Status, format_number
from tfwave.errors import InputError
from tfwave.text import escape_control_characters

# A preview takes up to 3 MB, and browsers fail on pages of a few hundred MB.
MAX_PREVIEWS = 100
_TITLE = "tfwave denoising report"


def summarize_results(results: Sequence[JobResult]) -> str:
    """Return the number of `results` with each status, such as `2 denoised, 1 failed`."""
    counts = Counter(result.status for result in results)
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])


def check_report_path(path: Path, overwrite: bool) -> None:
    """Check, before any work is done, that a report at `path` would not destroy another file.

    Args:
        path: The report's path.
        overwrite: Whether it may replace an HTML file that is not an earlier report.

    Raises:
        InputError: If `path` is not an HTML file's name, or may not be replaced.
    """
    if path.suffix.lower() not in (".html", ".htm") or (path.exists() and not path.is_file()):
        raise InputError(f"{path} must name an .html file")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            if f"<title>{_TITLE}</title>".encode() not in file.read(1024):
                raise InputError(f"{path} exists and is not an earlier report; --overwrite replaces it")


def write_report(path: Path, results: Sequence[JobResult], settings: Settings) -> None:
    """Write the report. It is no more accessible than any input that it shows or names.

    Args:
        path: The HTML file to write.
        results: The result of each input.
        settings: The settings of the run.

    Raises:
        OSError: If `path` cannot be written.
    """
    from tfwave.reports.page import render_page

    page = render_page(
        "tfwave.batch",
        "report.html",
        title=_TITLE,
        summary=summarize_results(results),
        results=results,
        settings=settings,
        max_previews=MAX_PREVIEWS,
        format_number=format_number,
        escape_control_characters=escape_control_characters,
    )
    write_atomic(path, page, sources=[result.input for result in results])
