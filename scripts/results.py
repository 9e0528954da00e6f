"""Measure the presets into tfwave/evaluation/results.json, and generate the documentation's figures from it.

    python scripts/results.py score DATA --model gwnet-fast --quick   # the headline scores and robustness
    python scripts/results.py score DATA                              # everything; it resumes if stopped
    python scripts/results.py merge scores.json                       # from `tfwave evaluate --json`
    python scripts/results.py time DATA                               # needs an idle machine
    python scripts/results.py previews                                # the crops and sub-bands
    python scripts/results.py write                                   # only regenerate the pages

DATA contains the benchmarks' directories, such as Set12. Every step ends with `write`.
"""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from results_page import measurements
from results_page.grid import MODELS
from results_page.pages import ROOT, write_pages
from tfwave.errors import TfwaveError
from tfwave.evaluation.stored_results import RESULTS_PATH, StoredResults
from tfwave.presets import FAMILIES, PRESETS


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the steps and their options."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, default=RESULTS_PATH, help="the results file")
    parser.add_argument("--root", type=Path, default=ROOT, help="the directory of README.md and docs/")
    steps = parser.add_subparsers(dest="step", required=True)
    score, merge, timing, _, _ = map(steps.add_parser, ("score", "merge", "time", "previews", "write"))
    names = [*(PRESETS | FAMILIES)]
    for step, choices in ((score, names), (timing, measurements.TIMED_MODELS)):
        step.add_argument("data", type=Path, help="the directory that contains the benchmarks' directories")
        step.add_argument("--model", action="append", choices=choices, help="measure only this; repeatable")
    score.add_argument("--quick", action="store_true", help="only the headline benchmarks and robustness")
    score.add_argument("--force", action="store_true", help="ignore the cache, as after a change of the code")
    score.add_argument("--cache", type=Path, default=ROOT / "runs" / "results", help="for per-image rows")
    merge.add_argument("files", type=Path, nargs="+")
    merge.add_argument(
        "--as-model", choices=names, help="the preset whose present weights these scores are of"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the step that `arguments` name, then regenerate the pages."""
    parser = build_parser()
    options = parser.parse_args(arguments)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    stored = StoredResults(options.results)
    try:
        match options.step:
            case "score":
                models = list(dict.fromkeys(options.model or MODELS))
                measurements.score_models(
                    stored, options.data, models, options.cache, options.quick, options.force
                )
            case "merge":
                measurements.merge_files(stored, options.files, options.as_model)
            case "time":
                measurements.time_models(stored, options.data, options.model or measurements.TIMED_MODELS)
            case "previews":
                measurements.draw_previews(stored, options.root)
    except (TfwaveError, OSError) as error:
        parser.error(str(error))
    finally:
        write_pages(stored, options.root)


if __name__ == "__main__":
    main()
