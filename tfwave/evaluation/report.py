"""The evaluation as one self-contained HTML page."""

import itertools
from collections.abc import Sequence
from typing import Any

from tfwave.evaluation import figures, tables
from tfwave.evaluation.published import (
    SIGMA_CHART_METHODS,
    TIME_CHART_METHODS,
    build_chart_series,
    find_published_scores,
    format_citations,
)
from tfwave.evaluation.results import Result, Series
from tfwave.evaluation.robustness import RobustnessResult
from tfwave.metrics import psnr
from tfwave.reports.comparison import create_comparison
from tfwave.reports.page import encode_data_uri, render_page
from tfwave.text import escape_control_characters

ResultGroup = Sequence[Result]


def to_html(results: Sequence[Result], robustness: Sequence[RobustnessResult] = ()) -> bytes:
    """Render the HTML report.

    Args:
        results: The output of `evaluate`.
        robustness: The output of `evaluate_robustness`.

    Returns:
        A page with tables and charts per result group, and each dataset's first image at its median sigma.
    """
    datasets = itertools.groupby(tables.group_results(results), lambda group: group[0].dataset)
    return render_page(
        "tfwave.evaluation",
        "evaluation.html",
        sections=[_build_section(name, list(groups)) for name, groups in datasets],
        robustness=robustness and tables.build_robustness_table(robustness),
        sources=format_citations(score for result in results for score in find_published_scores(result)),
    )


def _embed_figure(png: bytes, caption: str) -> dict[str, str]:
    return {"uri": encode_data_uri(png, "image/png"), "caption": caption}


def _build_section(name: str, groups: list[ResultGroup]) -> dict[str, Any]:
    groups.sort(key=lambda group: group[0].sigma or 0)
    preview_group = groups[(len(groups) - 1) // 2]
    return {
        "name": name,
        "groups": [
            {
                "table": tables.build_group_table(group),
                "full": find_published_scores(group[0])
                and tables.build_group_table(group, all_published=True),
                "images": tables.build_image_table(group),
                "chart": _plot_time_chart(group),
            }
            for group in groups
        ],
        "figures": [_plot_sigma_chart(groups), *_plot_previews(preview_group)]
        if len(groups) > 1
        else _plot_previews(preview_group),
        "sliders": [
            (result.label, create_comparison(result.preview.noisy, result.preview.denoised))
            for result in preview_group
            if result.preview
        ],
    }


def _describe_noise(group: ResultGroup) -> str:
    return "real noise" if group[0].sigma is None else f"sigma {group[0].sigma:g}"


def _plot_time_chart(group: ResultGroup) -> dict[str, str]:
    measured = [
        Series(escape_control_characters(result.label), [result.seconds], [result.psnr]) for result in group
    ]
    published = build_chart_series({0: find_published_scores(group[0])}, TIME_CHART_METHODS)
    png = figures.plot_psnr_against_time([*measured, *published], _describe_noise(group).capitalize())
    return _embed_figure(png, "PSNR against this run's time.")


def _plot_sigma_chart(groups: list[ResultGroup]) -> dict[str, str]:
    sigmas = [group[0].sigma or 0 for group in groups]
    measured = [
        Series(
            escape_control_characters(model_results[0].label),
            sigmas,
            [result.psnr for result in model_results],
        )
        for model_results in zip(*groups, strict=True)
    ]
    published = build_chart_series(
        {group[0].sigma or 0: find_published_scores(group[0]) for group in groups}, SIGMA_CHART_METHODS
    )
    return _embed_figure(figures.plot_psnr_against_sigma([*measured, *published], ""), "PSNR against sigma.")


def _plot_previews(group: ResultGroup) -> list[dict[str, str]]:
    first = group[0].preview
    if first is None:
        return []
    outputs = {
        escape_control_characters(result.model): result.preview.denoised for result in group if result.preview
    }
    images = {"noisy": first.noisy, **outputs}
    titled = {f"{name}\n{psnr(first.clean, image):.2f} dB": image for name, image in images.items()}
    caption = f"{first.name}, {_describe_noise(group)}"
    return [
        _embed_figure(
            figures.plot_zoomed_crops(first.clean, titled), f"{caption}. PSNR is of the image at the left."
        ),
        _embed_figure(
            figures.plot_wavelet_subbands({"clean": first.clean, **images}), f"{caption}: two Haar levels."
        ),
    ]
