import csv
import html
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.doc_examples import read_examples_in
from tfwave.cli import build_app

GUIDE = "docs/evaluation.md"


def run_evaluate(*arguments):
    return CliRunner().invoke(build_app(), ["evaluate", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.slow
def test_evaluate_writes_table_json_csv_and_report(photos, pairs, tmp_path):
    out = tmp_path / "new" / "directory"
    files = ["--json", out / "s.json", "--csv", out / "s.csv", "--report", out / "s.html"]
    result = run_evaluate(
        photos, pairs, "--model", "wavelet", "--model", "nlm", "--sigma", 15, "--sigma", 50, *files
    )
    records = json.loads((out / "s.json").read_text())
    rows = list(csv.DictReader((out / "s.csv").read_text().splitlines()))
    page = (out / "s.html").read_text()

    assert result.exit_code == 0
    assert [record["sigma"] for record in records] == [15, 15, 50, 50, None, None]
    for record, row in zip(records, rows, strict=True):
        assert float(row["psnr"]) == record["psnr"]
        assert re.search(rf"{record['model']} +{record['psnr']:.2f} +{record['ssim']:.4f}", result.stdout)
        assert f">{record['psnr']:.2f}<" in page
    assert result.stdout.count("Protocol standard") == page.count("Protocol standard") == 3
    assert page.count('class="slider"') == 4
    # Three charts of time and one of sigma, then crops and sub-bands for each directory.
    assert page.count("data:image/png") == 8
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.parametrize("option", ["--json", "--csv", "--report"])
def test_evaluate_writes_through_symlink(photos, tmp_path, option):
    (link := tmp_path / "latest").symlink_to(target := tmp_path / "scores")
    run_evaluate(photos, "--model", "wavelet", option, link)
    assert link.is_symlink()
    assert "wavelet" in target.read_text()


@pytest.mark.parametrize("exists", [False, True])
def test_evaluate_output_is_as_private_as_its_images(photos, tmp_path, exists):
    (photos / "more" / "c.bmp").chmod(0o600)
    if exists:
        (tmp_path / "s.json").touch(0o644)
    run_evaluate(photos, "--model", "wavelet", "--json", tmp_path / "s.json")
    assert (tmp_path / "s.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_evaluate_shows_published_scores_and_sources(tmp_path, write_image):
    for index in range(5):
        write_image(tmp_path / "Set5" / f"{index}.png", index)
    result = run_evaluate(tmp_path / "Set5", "--gray", "--model", "wavelet", "--report", tmp_path / "r.html")
    assert re.search(r"MWRDCNN \(published\) +31\.55 +0\.8694", result.stdout)
    assert "arXiv:2002.08301" in (tmp_path / "r.html").read_text()


def test_evaluate_adds_baselines_to_default_model(photos, tmp_path):
    run_evaluate(photos, "--baselines", "--protocol", "mwdcnn", "--seed", 5, "--json", tmp_path / "s.json")
    measured, *classical = json.loads((tmp_path / "s.json").read_text())
    assert (measured["model"], measured["sigma"], measured["protocol"], measured["seed"]) == (
        "gwnet-fast",
        25,
        "mwdcnn",
        5,
    )
    assert [record["model"] for record in classical[:2]] == ["wavelet", "nlm"]
    assert measured["psnr"] > max(record["psnr"] for record in classical[:2]) + 1


@pytest.mark.parametrize(("options", "mode"), [([], "safeguarded"), (["--bare"], "bare")])
def test_evaluate_labels_network_mode(photos, tmp_path, options, mode):
    result = run_evaluate(photos, *options, "--json", tmp_path / "s.json")
    assert f"gwnet-fast ({mode})" in result.stdout
    assert json.loads((tmp_path / "s.json").read_text())[0]["mode"] == mode


@pytest.mark.slow
def test_evaluate_robustness_needs_no_directory(tmp_path):
    result = run_evaluate(
        "--robustness", "--model", "wavelet", "--json", tmp_path / "s.json", "--report", tmp_path / "r.html"
    )
    records = json.loads((tmp_path / "s.json").read_text())
    assert len(records) == 16
    for record in records:
        assert record["case"] in result.stdout
        assert record["case"] in (tmp_path / "r.html").read_text()


@pytest.mark.slow
def test_evaluate_escapes_names_in_all_outputs(tmp_path, write_image):
    name = "=[bold]:smile:<img src=x>$_$\x1b[2J"
    write_image(tmp_path / name / os.fsdecode(b"<b>caf\xe9.png"))
    files = ["--json", tmp_path / "s.json", "--csv", tmp_path / "s.csv", "--report", tmp_path / "s.html"]
    result = run_evaluate(tmp_path / name, "--model", "wavelet", *files)
    page = (tmp_path / "s.html").read_text()
    assert name.replace("\x1b", r"\x1b") in result.stdout
    assert (tmp_path / "s.csv").read_text().splitlines()[1].startswith(f"'{name}")
    assert json.loads((tmp_path / "s.json").read_text())[0]["dataset"] == name
    assert html.escape(name) in page
    assert "<b>" not in page


@pytest.mark.slow
def test_evaluate_reports_infinite_psnr(photos, tmp_path):
    assert (
        "inf"
        in run_evaluate(
            photos, "--model", "nlm", "--sigma", 0, "--sigma", 5, "--report", tmp_path / "r.html"
        ).stdout
    )
    assert ">inf<" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "photos photos/more --clean photos",
        "photos --sigma -1",
        "photos --metric vif",
        "photos --json photos/a.png",
        "photos --json same --csv ./same",
        "photos --report photos/a.png/r.html",
    ],
)
def test_evaluate_exits_2_on_usage_error(arguments, photos, monkeypatch):
    monkeypatch.chdir(photos.parent)
    result = run_evaluate(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")


@pytest.mark.slow
def test_evaluate_exits_1_on_invalid_input(photos, pairs):
    (pairs / "b_mean.png").unlink()
    command = [sys.executable, "-m", "tfwave", "evaluate", photos, pairs]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"tfwave: {pairs / 'b_real.png'} has no clean counterpart\n"


@pytest.mark.slow
def test_documentation_examples_run(photos, pairs, tmp_path, monkeypatch, write_image):
    """Each `train` command is checked by loading its recipe, and replaced by a one-layer model."""
    import keras

    from tfwave.training import load_recipe

    onnx = pytest.importorskip("onnx", reason="needs the 'onnx' extra")
    monkeypatch.chdir(tmp_path)
    for name in ("Set5", "Set12", "Set14", "BSD68", "CBSD68", "Kodak24", "references"):
        shutil.copytree(photos, name)
    shutil.copytree(pairs, "CC15")
    for index, name in enumerate(("a.png", "b.png", "more/c.png")):
        write_image(tmp_path / "shots" / name, index, sigma=10)
    graph = "net (float[1,1,H,W] x) => (float[1,1,H,W] y) { y = Relu(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}'), "peer.onnx")
    model = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Conv2D(1, 1)])
    commands = re.findall(r"^tfwave (.*)", "".join(read_examples_in("sh", GUIDE)), re.MULTILINE)
    assert len(commands) >= 16
    for command, *arguments in (shlex.split(line, comments=True) for line in commands):
        if command == "train":
            options = list(itertools.batched(arguments[1:], 2, strict=True))
            overrides = (value.split("=") for name, value in options if name == "--set")
            assert load_recipe(arguments[0], {key: int(value) for key, value in overrides}).steps
            (run_directory := tmp_path / dict(options)["--out"]).mkdir()
            model.save(run_directory / "model.keras")
        else:
            result = run_evaluate(*arguments)
            assert (result.exit_code, bool(result.stdout)) == (0, True), arguments
    (code,) = read_examples_in("python", GUIDE)
    exec(code, names := {})
    assert len(names["results"]) == 4
