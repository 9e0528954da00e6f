"""Time tfwave through each interface, and update docs/performance.md: python scripts/benchmark.py SECTION...

`all` runs every section. Compared jobs are interleaved, and each keeps its best time. Each section's table
is recorded in tfwave/evaluation/results.json. Use an idle machine.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from benchmarks import calls, commands, preview, workflows
from benchmarks.tools import Measurement, describe_machine
from results_page.pages import ROOT, format_markdown, write_pages
from tfwave.evaluation.stored_results import RESULTS_PATH, StoredResults, compute_weights_checksums
from tfwave.reports.table import Row, Table

# Each section takes the factor by which it scales its image sizes.
SECTIONS: dict[str, Callable[[float], Measurement]] = {
    "ffdnet": calls.compare_with_ffdnet,
    "ffdnet-float32": partial(calls.compare_with_ffdnet, precision="float32"),
    "presets": calls.time_presets,
    "stack": calls.compare_stack_with_planes,
    "start": commands.time_cold_start,
    "directories": commands.time_directories,
    "image-memory": commands.measure_image_memory,
    "stack-memory": commands.measure_stack_memory,
    "raw": commands.compare_raw_with_jpeg,
    "preview": preview.time_preview,
    "serving": workflows.time_serving,
    "http": workflows.time_http,
    "evaluate": workflows.time_evaluation,
    "training": workflows.time_training,
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the sections that `arguments` name, print their tables and record them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=["all", *SECTIONS])
    parser.add_argument("--scale", type=float, default=1.0, help="scale the image sizes, and record nothing")
    parser.add_argument("--no-record", action="store_true", help="only print the tables")
    parser.add_argument("--results", type=Path, default=RESULTS_PATH, help="the results file")
    parser.add_argument("--root", type=Path, default=ROOT, help="the directory of README.md and docs/")
    options = parser.parse_args(arguments)
    for name in SECTIONS if "all" in options.sections else options.sections:
        measurement = SECTIONS[name](options.scale)
        rows = measurement.format_rows()
        table = Table(f"\n## {name}", measurement.columns, [Row(row) for row in rows], measurement.summary)
        print(format_markdown(table), flush=True)
        if options.scale == 1 and not options.no_record:
            record = {
                "name": name,
                "columns": measurement.columns,
                "rows": rows,
                "summary": measurement.summary,
            }
            weights = compute_weights_checksums(measurement.models, measurement.kinds)
            stored = StoredResults(options.results)
            stored.add_records("benchmarks", [record | {"machine": describe_machine(), "weights": weights}])
            write_pages(stored, options.root)


if __name__ == "__main__":
    main()
