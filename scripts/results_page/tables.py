"""Tables of the current records in the results file."""

import math
from collections.abc import Callable, Iterator, Sequence

from results_page.grid import GROUPS, MODELS, REAL, TIMED_CONDITION, Condition, Group
from tfwave.evaluation import RobustnessResult, tables
from tfwave.evaluation.results import format_label
from tfwave.evaluation.stored_results import HEADLINE_BENCHMARKS, Record, StoredResults
from tfwave.reports.table import Row, Table

# The published methods that each model is compared with. A paper's preset gets that paper's blind network.
_COMPARED_METHODS = {"mwdcnn": ["MWDCNN-B"], "mwrdcnn": ["MWRDCNN"]}
_DEFAULT_COMPARED_METHODS = ["DnCNN", "MWDCNN", "MWRDCNN"]

type ValueGetter = Callable[[Condition], float | None]


def list_scored_benchmarks(stored: StoredResults, group: Group) -> list[str]:
    """Return the benchmarks of `group` that have a current score."""
    return [name for name in group.benchmarks if _find_scores(stored, MODELS, group.list_conditions(name))]


def _find_scores(
    stored: StoredResults, models: Sequence[str], conditions: Sequence[Condition]
) -> list[Record]:
    return [score for model in models for item in conditions if (score := stored.find_score(model, *item))]


def _get_measured_rows(
    stored: StoredResults, models: Sequence[str], conditions: Sequence[Condition], metric: str
) -> Iterator[tuple[str, ValueGetter]]:
    """Yield a label and a getter per model and mode, so that a row never mixes modes."""

    def create_getter(model: str, mode: str) -> ValueGetter:
        return lambda item: (
            score[metric] if (score := stored.find_score(model, *item)) and score["mode"] == mode else None
        )

    for model in models:
        for mode in dict.fromkeys(score["mode"] for score in _find_scores(stored, [model], conditions)):
            yield format_label(f"`{model}`", mode), create_getter(model, mode)


def _create_input_getter(stored: StoredResults) -> ValueGetter:
    return lambda item: next(
        filter(None, (score["input_psnr"] for score in _find_scores(stored, MODELS, [item]))), None
    )


def _create_published_getter(label: str, metric: str = "psnr") -> ValueGetter:
    return lambda item: next(
        (getattr(s, metric) for s in item.get_published_scores() if s.label == label), None
    )


def _get_best_psnr(condition: Condition) -> float | None:
    return best.psnr if (best := condition.find_best_score()) else None


def _build_row(
    label: str,
    get_value: ValueGetter,
    columns: Sequence[Sequence[Condition]],
    digits: int,
    published: bool = False,
) -> Row:
    values = [[get_value(condition) for condition in column] for column in columns]
    texts = (
        " / ".join(f"{v:.{digits}f}" if v else "-" for v in cell) if any(cell) else "" for cell in values
    )
    return Row([label, *texts], published)


def build_headline_table(stored: StoredResults) -> Table:
    """Tabulate the GWNets and two published references on the headline benchmarks."""
    conditions = [Condition(*benchmark) for benchmark in HEADLINE_BENCHMARKS]
    columns = [[condition] for condition in conditions]
    measured = [
        ("Noisy input", _create_input_getter(stored)),
        *_get_measured_rows(stored, MODELS[:2], conditions, "psnr"),
    ]
    published = [
        ("FFDNet (published, given sigma)", _create_published_getter("FFDNet (published)")),
        ("Best published that we know", _get_best_psnr),
    ]
    rows = [_build_row(*row, columns, 2, row in published) for row in measured + published]
    note = (
        "Set12 (gray) and CBSD68 (color) have Gaussian noise of sigma 25. CC15 and PolyU have real camera "
        "noise, and FMD real fluorescence noise. Safeguarded rows score the output of `tfwave.denoise`."
    )
    return Table("", ["PSNR, dB", *(condition.benchmark for condition in conditions)], rows, note)


def build_score_table(stored: StoredResults, group: Group, metric: str) -> Table:
    """Tabulate `metric` with a row per method and a column per benchmark. An entry lists the sigmas."""
    names, digits = list_scored_benchmarks(stored, group), 2 if metric == "psnr" else 4
    columns, conditions = [group.list_conditions(name) for name in names], group.list_conditions(*names)
    rows = [
        _build_row(*row, columns, digits) for row in _get_measured_rows(stored, MODELS, conditions, metric)
    ]
    if group is REAL and metric == "psnr":
        rows.insert(0, _build_row("Noisy input", _create_input_getter(stored), columns, digits))
    published = [score for condition in conditions for score in condition.get_published_scores()]
    for label in dict.fromkeys(score.label for score in published if score.key and getattr(score, metric)):
        rows.append(_build_row(label, _create_published_getter(label, metric), columns, digits, True))
    note = ""
    if metric == "psnr" and (
        methods := [best.method for item in conditions if (best := item.find_best_score())]
    ):
        rows.append(_build_row("Best published", _get_best_psnr, columns, digits, True))
        note = f"The best published figures are those of {', '.join(dict.fromkeys(methods))}."
    sigmas = "" if group is REAL else f" at sigma {' / '.join(map(str, group.sigmas))}"
    return Table(f"{metric.upper()}{sigmas}:", ["Method", *names], rows, note)


def build_gap_table(stored: StoredResults) -> Table:
    """Tabulate the range of each model's PSNR minus a published one, over the conditions that both have."""

    def format_range(group: Group, get_value: ValueGetter, method: str | None) -> str:
        gaps = []
        for item in group.list_conditions():
            matches = (score.psnr for score in item.get_published_scores() if score.method == method)
            if (reference := next(matches, None) if method else _get_best_psnr(item)) and (
                value := get_value(item)
            ):
                gaps.append(value - reference)
        return " to ".join(dict.fromkeys(f"{select(gaps):+z.2f}" for select in (min, max))) if gaps else ""

    conditions = [condition for group in GROUPS for condition in group.list_conditions()]
    rows = [
        Row([label, method or "Best", *(format_range(group, get_value, method) for group in GROUPS)])
        for model in MODELS
        for label, get_value in _get_measured_rows(stored, [model], conditions, "psnr")
        for method in (*_COMPARED_METHODS.get(model, _DEFAULT_COMPARED_METHODS), None)
    ]
    return Table("", ["Model", "Published method", *(group.title for group in GROUPS)], rows)


def build_timing_table(records: Sequence[Record]) -> Table:
    """Tabulate the records of the `timing` section."""
    rows = [
        Row(
            [format_label(f"`{record['model']}`", record["mode"]), f"{record['seconds_per_megapixel']:.2f}"]
            + [
                tables.format_count(record[key]) if record[key] else ""
                for key in ("parameters", "multiply_adds")
            ]
        )
        for record in records
    ]
    machines = "; or ".join(dict.fromkeys(record["machine"] for record in records))
    note = (
        f"Medians of three passes over {TIMED_CONDITION.benchmark}, one image at a time, on {machines}. "
        "`wavelet` and `nlm` are scikit-image's; they are given sigma and use one core."
    )
    return Table("", ["Method", "Seconds per megapixel", "Parameters", "Multiply-adds per pixel"], rows, note)


def build_robustness_table(stored: StoredResults) -> Table | None:
    """Tabulate the robustness suite for the models that have current records, or return None."""
    cases = dict.fromkeys(record["case"] for record in stored.get_records("robustness"))
    models = [
        model for model in MODELS if all(stored.find_record("robustness", model, case) for case in cases)
    ]
    results = [
        # JSON has no infinity, so the PSNR of an exact result is null.
        RobustnessResult(
            case,
            model,
            record["input_psnr"] or math.inf,
            record["psnr"] or math.inf,
            record["light"],
            0,
            record["mode"],
        )
        for case in cases
        for model in models
        if (record := stored.find_record("robustness", model, case))
    ]
    return tables.build_robustness_table(results) if results else None
