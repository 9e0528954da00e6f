"""Results as tables, for the terminal and for HTML reports."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from tfwave.evaluation import robustness
from tfwave.evaluation.protocols import PROTOCOLS
from tfwave.evaluation.published import find_best_score, find_published_scores
from tfwave.evaluation.results import Result, format_label
from tfwave.evaluation.robustness import RobustnessResult
from tfwave.reports.table import Row, Table


def group_results(results: Iterable[Result]) -> list[list[Result]]:
    """Group consecutive results with the same dataset and sigma."""
    return [
        list(group) for _, group in itertools.groupby(results, lambda result: (result.dataset, result.sigma))
    ]


def format_count(count: float) -> str:
    """Format `count` with a k or M suffix."""
    if count >= 1e6:
        return f"{count / 1e6:.2f} M"
    return f"{count / 1e3:.0f} k" if count >= 1e4 else f"{count:,.0f}"


_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "psnr": ("PSNR", "{:.2f}".format),
    "ssim": ("SSIM", "{:.4f}".format),
    "fsim": ("FSIM", "{:.4f}".format),
    "lpips": ("LPIPS-Alex", "{:.4f}".format),
    "lpips_vgg": ("LPIPS-VGG", "{:.4f}".format),
    "inception_score": ("Inception", "{:.2f}".format),
    "seconds": ("s/image", "{:.3f}".format),
    "parameters": ("Params", format_count),
    "multiply_adds": ("MACs/px", format_count),
}


def build_group_table(result_group: Sequence[Result], all_published: bool = False) -> Table:
    """Tabulate `result_group`, then the key and best published scores, or all with `all_published`."""
    first, summaries = result_group[0], [result.to_summary() for result in result_group]
    keys = [key for key in _COLUMNS if any(summary[key] is not None for summary in summaries)]

    def format_cells(values: dict[str, float | None]) -> list[str]:
        return ["" if (value := values.get(key)) is None else _COLUMNS[key][1](value) for key in keys]

    published = find_published_scores(first)
    shown = [
        score for score in published if all_published or score.key or score is find_best_score(published)
    ]
    rows = [Row(["noisy input", *format_cells({"psnr": first.compute_mean("input_psnr")})])]
    rows += [Row([result.label, *format_cells(result.to_summary())]) for result in result_group]
    rows += [Row([score.label, *format_cells(vars(score))], published=True) for score in shown]

    real_noise = first.sigma is None
    count = len(first.images)
    title = (
        f"{first.dataset}: {count} {'gray' if first.channels == 1 else 'color'} image{'s' * (count != 1)}, "
        + ("real noise" if real_noise else f"sigma {first.sigma:g}")
    )
    note = PROTOCOLS[first.protocol].describe(real_noise) + ("." if real_noise else f". Seed {first.seed}.")
    note += "".join(f" {_COLUMNS[key][0]} backbone: {name}." for key, name in first.backbones.items())
    return Table(title, ["Method", *(_COLUMNS[key][0] for key in keys)], rows, note)


def build_image_table(result_group: Sequence[Result]) -> Table:
    """Tabulate each image's PSNR and SSIM in `result_group`."""
    rows = [
        Row(
            [first.name, f"{first.input_psnr:.2f}", *(f"{s.psnr:.2f} / {s.ssim:.4f}" for s in (first, *rest))]
        )
        for first, *rest in zip(*(result.images for result in result_group), strict=True)
    ]
    return Table(
        "Each image's PSNR / SSIM", ["Image", "noisy input", *(result.label for result in result_group)], rows
    )


def build_robustness_table(results: Sequence[RobustnessResult]) -> Table:
    """Tabulate one row per case: the input's PSNR, then each model's PSNR and flux ratio."""
    groups = [list(group) for _, group in itertools.groupby(results, lambda result: result.case)]
    rows = [
        Row([group[0].case, f"{group[0].input_psnr:.1f}", *map(_format_robustness_result, group)])
        for group in groups
    ]
    note = (
        "Each entry is the output's PSNR in dB and, in parentheses, its mean relative to the reference's. "
        f"! marks a result worse than its input; inf is exact. {robustness.NOTE} Seed {results[0].seed}."
    )
    return Table(
        "Robustness",
        ["Case", "Input", *(format_label(result.model, result.mode) for result in groups[0])],
        rows,
        note,
    )


def _format_robustness_result(result: RobustnessResult) -> str:
    return f"{'! ' * (result.psnr < result.input_psnr)}{result.psnr:.1f} ({result.light:.0%})"
