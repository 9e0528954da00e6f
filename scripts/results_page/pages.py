"""The generated blocks of README.md and docs/, and the charts that they show.

A block lies between `<!-- generated: NAME -->` and `<!-- end generated -->`. Text outside is left as it is.
"""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from results_page import tables
from results_page.grid import COLOR, GROUPS, MODELS, TIMED_CONDITION
from tfwave.evaluation import figures
from tfwave.evaluation.published import (
    SIGMA_CHART_METHODS,
    TIME_CHART_METHODS,
    build_chart_series,
    format_citations,
)
from tfwave.evaluation.results import Series
from tfwave.evaluation.stored_results import StoredResults
from tfwave.reports.table import Row, Table

ROOT = Path(__file__).parents[2]
NOT_MEASURED = "Not measured for the present weights."
_BLOCK = re.compile(r"(<!-- generated: ([\w -]+?) -->\n).*?(<!-- end generated -->)", re.DOTALL)


def format_markdown(table: Table) -> str:
    """Return `table` in Markdown, with its published rows in italics."""
    rows = [[f"*{row.cells[0]}*" if row.published else row.cells[0], *row.cells[1:]] for row in table.rows]
    lines = "\n".join(
        f"| {' | '.join(cells)} |" for cells in (table.columns, ["---"] * len(table.columns), *rows)
    )
    return _join_paragraphs([table.title, lines, table.note])


def _join_paragraphs(paragraphs: Sequence[str]) -> str:
    return "\n\n".join(filter(None, paragraphs))


def render_blocks(stored: StoredResults) -> dict[str, str]:
    """Return the Markdown of each block that has current records, by its name."""
    blocks = {"headline": format_markdown(tables.build_headline_table(stored))}
    blocks["gaps"] = format_markdown(tables.build_gap_table(stored))
    cited = []
    for group in GROUPS:
        if names := tables.list_scored_benchmarks(stored, group):
            parts = [
                format_markdown(tables.build_score_table(stored, group, key)) for key in ("psnr", "ssim")
            ]
            parts += ["![PSNR against sigma](figures/psnr-sigma.png)"] * (group is COLOR)
            blocks[group.title.lower()] = _join_paragraphs(parts)
            for item in group.list_conditions(*names):
                cited += [s for s in item.get_published_scores() if s.key or s == item.find_best_score()]
    blocks["sources"] = "\n".join(f"- {line}" for line in format_citations(cited))
    if timing := stored.get_records("timing"):
        table = format_markdown(tables.build_timing_table(timing))
        blocks["timing"] = f"![PSNR against time](figures/psnr-time.png)\n\n{table}"
    if robustness := tables.build_robustness_table(stored):
        blocks["robustness"] = format_markdown(replace(robustness, title=""))
    if previews := stored.find_record("figures", "previews"):
        blocks["previews"] = (
            f"Sigma {previews['sigma']} on part of NASA's photograph of Eileen Collins (public domain, from "
            "scikit-image).\n\n![Zoomed crops from each method](figures/crops.png)\n\n"
            "Two levels of the Haar transform. Noise is spread evenly over the sub-bands, while the image is "
            "concentrated in a few coefficients.\n\n![Wavelet sub-bands](figures/subbands.png)"
        )
    for record in stored.get_records("benchmarks"):
        rows, note = [Row(cells) for cells in record["rows"]], f"Measured on {record['machine']}."
        blocks[f"benchmark {record['name']}"] = format_markdown(Table("", record["columns"], rows, note))
        if record["summary"]:
            blocks[f"summary {record['name']}"] = f"{record['summary']} {note}"
    return blocks


def render_pages(stored: StoredResults, root: Path) -> dict[Path, str]:
    """Return the up-to-date text of each page under `root` that has generated blocks."""
    blocks, pages = render_blocks(stored), {}
    for path in (*root.glob("README.md"), *root.glob("docs/*.md")):
        text, count = _BLOCK.subn(
            lambda match: f"{match[1]}\n{blocks.get(match[2], NOT_MEASURED)}\n\n{match[3]}",
            path.read_text("utf-8"),
        )
        if count:
            pages[path] = text
    return pages


def write_pages(stored: StoredResults, root: Path) -> None:
    """Update the generated blocks and the charts under `root`."""
    for path, text in render_pages(stored, root).items():
        path.write_text(text, "utf-8")
    if timing := stored.get_records("timing"):
        series = [Series(item["model"], [item["seconds_per_megapixel"]], [item["psnr"]]) for item in timing]
        series += build_chart_series({0: TIMED_CONDITION.get_published_scores()}, TIME_CHART_METHODS)
        title = f"{TIMED_CONDITION.benchmark} at sigma {TIMED_CONDITION.sigma}"
        write_figure(root, "psnr-time", figures.plot_psnr_against_time(series, title, "per megapixel"))
    if names := tables.list_scored_benchmarks(stored, COLOR):
        conditions, series = COLOR.list_conditions(names[0]), []
        for model in MODELS:
            if scores := [score for item in conditions if (score := stored.find_score(model, *item))]:
                series.append(Series(model, [s["sigma"] for s in scores], [s["psnr"] for s in scores]))
        published = {item.sigma or 0.0: item.get_published_scores() for item in conditions}
        series += build_chart_series(published, SIGMA_CHART_METHODS)
        write_figure(root, "psnr-sigma", figures.plot_psnr_against_sigma(series, names[0]))


def write_figure(root: Path, name: str, png: bytes, quantize: bool = True) -> None:
    """Write docs/figures/`name`.png under `root`. With `quantize`, a palette makes it a third of the size."""
    (directory := root / "docs" / "figures").mkdir(parents=True, exist_ok=True)
    image = Image.open(io.BytesIO(png)).convert("RGB")
    (image.quantize() if quantize else image).save(directory / f"{name}.png", optimize=True)
