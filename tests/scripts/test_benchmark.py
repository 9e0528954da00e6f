import re
import shutil

import pytest

import benchmark
from benchmarks.tools import Measurement
from results_page.pages import NOT_MEASURED, ROOT


def test_performance_page_has_block_for_every_section():
    names = re.findall(r"generated: benchmark (\S+)", (ROOT / "docs" / "performance.md").read_text())
    assert sorted(names) == sorted(benchmark.SECTIONS)


@pytest.mark.parametrize(
    ("options", "recorded"), [([], True), (["--scale=0.5"], False), (["--no-record"], False)]
)
def test_benchmark_records_only_full_size_run(tmp_path, monkeypatch, options, recorded):
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs" / "performance.md", page := tmp_path / "docs" / "performance.md")
    monkeypatch.setitem(benchmark.SECTIONS, "raw", lambda scale: Measurement(["A", "B"], [[1234.5, 0.5]]))
    benchmark.main(["raw", f"--results={tmp_path / 'results.json'}", f"--root={tmp_path}", *options])
    assert ("| 1,234 | 0.500 |" in page.read_text()) == recorded
    if recorded:
        assert page.read_text().count(NOT_MEASURED) == len(benchmark.SECTIONS) - 1


@pytest.mark.slow
@pytest.mark.parametrize("section", ["ffdnet", "evaluate"])
def test_benchmark_section_prints_positive_figures(section):
    measurement = benchmark.SECTIONS[section](0.03)
    assert measurement.rows
    for label, *figures in measurement.rows:
        assert len(figures) == len(measurement.columns) - 1
        assert min(figures) > 0, label
