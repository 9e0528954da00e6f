import csv
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfwave.evaluation import ImageScore, Result, RobustnessResult
from tfwave.evaluation.published import (
    _load_catalog,
    find_best_score,
    find_published_scores,
    get_published_scores,
)
from tfwave.evaluation.results import to_csv, to_json
from tfwave.evaluation.tables import build_group_table, build_robustness_table


def create_result(dataset="Set12", count=12, channels=1, sigma=25, psnr=30.0, protocol="standard"):
    images = [ImageScore(f"{i}.png", psnr + i % 2, 0.9, 0.5, 20.0) for i in range(count)]
    return Result(dataset, "measured", sigma, protocol, 7, channels, 1_200_000, 58e3, images=images)


def test_to_json_nests_image_rows():
    (record,) = json.loads(to_json([create_result().to_record()]))
    expected = {
        "dataset": "Set12",
        "model": "measured",
        "sigma": 25,
        "psnr": 30.5,
        "ssim": 0.9,
        "seconds": 0.5,
    }
    assert {key: record[key] for key in expected} == pytest.approx(expected)
    assert [image["psnr"] for image in record["images"]] == [30, 31] * 6
    assert (record["protocol"], record["seed"]) == ("standard", 7)


def test_to_json_writes_infinity_as_null():
    (record,) = json.loads(to_json([create_result(psnr=math.inf).to_record()]), parse_constant=pytest.fail)
    assert record["psnr"] is record["images"][0]["psnr"] is None


@given(st.text('=+-@ \t\r\n",;a1é'))
def test_to_csv_escapes_formulas(name):
    (row,) = csv.DictReader(io.StringIO(to_csv([{"dataset": name, "psnr": -3.5}]), newline=""))
    assert row["dataset"] in (name, f"'{name}")
    assert not row["dataset"].lstrip().startswith(("=", "+", "-", "@"))
    assert row["psnr"] == "-3.5"


@pytest.mark.parametrize(
    ("condition", "method", "psnr"),
    [
        (("Set12", 1, 25), "DnCNN", 30.44),
        (("Set14", 1, 50), "MWRDCNN", 27.32),
        (("Urban100", 1, 15), "Xformer", 33.98),
        (("Urban100", 3, 15), "Xformer", 35.29),
        (("Kodak24", 3, 75), "MWDCNN", 27.57),
        (("CC15", 3, None), "MWDCNN", 35.74),
    ],
)
def test_get_published_scores_returns_expected_value(condition, method, psnr):
    assert {score.method: score.psnr for score in get_published_scores(*condition)}[method] == psnr


def test_find_best_score_ignores_key_methods():
    assert find_best_score(get_published_scores("CBSD68", 3, 15)).method == "MambaIRv2"
    assert find_best_score(get_published_scores("CBSD68", 3, 75)) is None


def test_catalog_rows_are_complete_and_monotonic():
    catalog = _load_catalog()
    for kind in ("gray", "color", "real"):
        for entry in catalog[kind]:
            assert entry["source"] in catalog["sources"]
            for benchmark, values in [*entry["psnr"].items(), *entry.get("ssim", {}).items()]:
                known = [value for value in values if not math.isnan(value)]
                assert benchmark in catalog["images"]
                assert len(values) == (1 if kind == "real" else len(entry.get("sigmas", [15, 25, 50])))
                assert known == sorted(known, reverse=True)


@pytest.mark.parametrize(
    "other", [{"count": 5}, {"channels": 3}, {"sigma": 30}, {"sigma": None}, {"dataset": "Set12-small"}]
)
def test_find_published_scores_requires_matching_benchmark(other):
    assert find_published_scores(create_result("set12"))
    assert not find_published_scores(create_result(**other))


def test_group_table_shows_protocol_and_published_rows():
    table = build_group_table([create_result(protocol="mwdcnn")])
    assert table.title == "Set12: 12 gray images, sigma 25"
    assert (
        table.note == "Protocol mwdcnn: clipped Gaussian noise; output clipped and rounded to 8 bits. Seed 7."
    )
    assert table.rows[1].cells == ["measured", "30.50", "0.9000", "0.500", "1.20 M", "58 k"]
    assert all(row.published and "(published" in row.cells[0] for row in table.rows[2:])
    assert table.rows[-1].cells[:2] == ["Xformer (published)", "31.16"]
    assert len(build_group_table([create_result()], all_published=True).rows) > len(table.rows)


def test_robustness_table_marks_regression():
    results = [RobustnessResult("grain", model, 28, psnr, 0.5, 0) for model, psnr in (("a", 33), ("b", 27))]
    assert build_robustness_table(results).rows[0].cells == ["grain", "28.0", "33.0 (50%)", "! 27.0 (50%)"]
