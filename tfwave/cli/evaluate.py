"""`tfwave evaluate`."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from tfwave.cli.terminal import print_table, progress_bar


class Metric(StrEnum):
    """The values of `--metric`."""

    fsim = "fsim"
    lpips = "lpips"
    lpips_vgg = "lpips-vgg"
    inception = "inception"


def evaluate(
    directories: Annotated[
        list[Path] | None,
        typer.Argument(help="Clean images, or real pairs: NAME_real with NAME_mean, or noisy/ with clean/."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="A preset, a .keras or .onnx file, wavelet, nlm or bm3d. Repeatable.",
            show_default="gwnet-fast",
        ),
    ] = None,
    sigma: Annotated[
        list[float] | None,
        typer.Option(min=0, max=255, help="The noise to add to clean images. Repeatable.", show_default="25"),
    ] = None,
    gray: Annotated[bool, typer.Option("--gray", help="Convert to gray, as the benchmarks do.")] = False,
    clean: Annotated[
        Path | None, typer.Option(help="The references for one directory of noisy images.")
    ] = None,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Add wavelet, nlm and, if it is installed, bm3d.")
    ] = False,
    robustness: Annotated[
        bool, typer.Option("--robustness", help="Run the suite of unusual noise, which needs no directory.")
    ] = False,
    metric: Annotated[list[Metric] | None, typer.Option(help="A slow metric to add. Repeatable.")] = None,
    protocol: Annotated[
        Literal["standard", "mwdcnn"],
        typer.Option(help="mwdcnn clips the noise and rounds output to 8 bits."),
    ] = "standard",
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same noise.")] = 0,
    precision: Annotated[Literal["auto", "float32", "bfloat16"], typer.Option(help="For networks.")] = "auto",
    safeguards: Annotated[
        bool | None,
        typer.Option(
            "--safeguards/--bare",
            help="Run networks as tfwave denoise does, or score their own output.",
            show_default="safeguards for the GWNet presets, otherwise bare",
        ),
    ] = None,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Write means and per-image rows.")] = None,
    csv: Annotated[Path | None, typer.Option(dir_okay=False, help="Write the means.")] = None,
    report: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write an HTML page with figures.")
    ] = None,
) -> None:
    """Score models on clean images with added noise, or on real pairs, beside published figures.

    Example: tfwave evaluate Set12 --model gwnet-fast --model mwdcnn --sigma 25 --report scores.html
    """
    directories = list(dict.fromkeys(directories or []))
    if not directories and not robustness:
        raise typer.BadParameter("give a directory of images, or --robustness")
    if clean and len(directories) != 1:
        raise typer.BadParameter("it goes with exactly one directory of noisy images", param_hint="--clean")
    _check_outputs([path for path in (json, csv, report) if path])

    from tfwave import evaluation, presets
    from tfwave.evaluation import tables
    from tfwave.evaluation.classical_methods import list_installed_methods
    from tfwave.evaluation.results import to_csv, to_json

    datasets = [evaluation.Dataset(directory, clean, gray=gray) for directory in directories]
    models = [*(model or [presets.DEFAULT]), *(list_installed_methods() if baselines else [])]
    results, robustness_results = [], []
    if datasets:
        with _show_progress("Scoring") as progress:
            results = evaluation.evaluate(
                datasets,
                models,
                sigma or 25,
                protocol=protocol,
                seed=seed,
                extra_metrics=metric or (),
                precision=precision,
                safeguards=safeguards,
                progress=progress,
            )
        for result_group in tables.group_results(results):
            print_table(tables.build_group_table(result_group))
    if robustness:
        with _show_progress("Robustness") as progress:
            robustness_results = evaluation.evaluate_robustness(
                models, seed=seed, precision=precision, safeguards=safeguards, progress=progress
            )
        print_table(tables.build_robustness_table(robustness_results))

    robustness_rows = [
        {"dataset": "robustness", "sigma": None, **asdict(result)} for result in robustness_results
    ]
    sources = [path for dataset in datasets for pair in dataset.files for path in pair if path]
    if json:
        _write_output(
            json, to_json([*(result.to_record() for result in results), *robustness_rows]).encode(), sources
        )
    if csv:
        flat_rows = ({key: row[key] for key in row if key != "weights"} for row in robustness_rows)
        text = to_csv([*(result.to_summary() for result in results), *flat_rows])
        _write_output(csv, text.encode("utf-8", "backslashreplace"), sources)
    if report:
        from tfwave.evaluation.report import to_html

        _write_output(report, to_html(results, robustness_results), sources)


def _check_outputs(paths: list[Path]) -> None:
    """Reject, before the evaluation starts, output paths that are unwritable or would overwrite data."""
    from tfwave.images import is_image

    if len({path.resolve() for path in paths}) < len(paths):
        raise typer.BadParameter("--json, --csv and --report each need their own file")
    for path in paths:
        if is_image(path) or path.suffix.lower() in (".keras", ".onnx"):
            raise typer.BadParameter(f"{path} names an image or a model, not a file for scores")
        nearest = next(parent for parent in (path, *path.absolute().parents) if parent.exists())
        if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
            raise typer.BadParameter(f"{path} cannot be written")


def _write_output(path: Path, content: bytes, sources: list[Path]) -> None:
    """Write in place: an atomic rename would replace a symlink, a pipe or /dev/stdout."""
    from tfwave.permissions import AccessLimit

    path.parent.mkdir(parents=True, exist_ok=True)
    limit = AccessLimit(path.resolve(), sources)
    mode = limit.get_creation_mode(0o666)
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            limit.apply(file.fileno())
        file.write(content)


@contextmanager
def _show_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    with progress_bar(title) as update:
        yield lambda completed, total: update(completed=completed, total=total)
