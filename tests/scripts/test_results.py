import json
import shutil

import pytest
from PIL import Image
from skimage import data
from typer.testing import CliRunner

import results
from results_page import measurements, pages
from results_page.grid import Condition
from tfwave.cli import build_app
from tfwave.evaluation import evaluate, robustness, stored_results
from tfwave.evaluation.stored_results import HEADLINE_BENCHMARKS, StoredResults
from tfwave.presets import PRESETS


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A copy of the results page, with one-image benchmarks and a one-case robustness suite."""
    monkeypatch.setattr(measurements, "get_benchmark_sizes", lambda: {"Set12": 1, "Kodak24": 1})
    clean = data.camera()[:32, :32, None] / 255
    monkeypatch.setattr(robustness, "generate_cases", lambda seed: [robustness.Case("Exact", clean, clean)])
    for name in ("Set12", "Kodak24", "docs"):
        (tmp_path / name).mkdir()
        Image.fromarray(data.astronaut()[:64, :64]).save(tmp_path / name / "a.png")
    shutil.copy(pages.ROOT / "docs" / "results.md", tmp_path / "docs")
    return tmp_path


def run_step(root, *arguments):
    results.main([*map(str, ("--results", root / "results.json", "--root", root, *arguments))])
    return (root / "docs" / "results.md").read_text()


def run_score_step(root, *options):
    return run_step(root, "score", root, "--model", "gwnet-fast", "--cache", root / "cache", *options)


def write_scores(root, **changes):
    arguments = ["evaluate", str(root / "Set12"), "--gray", "--json", str(path := root / "scores.json")]
    CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    (row,) = json.loads(path.read_text())
    path.write_text(json.dumps([row | changes]))
    return path, row


def test_committed_pages_match_results_file():
    for path, text in pages.render_pages(StoredResults(), pages.ROOT).items():
        assert path.read_text("utf-8") == text, "run python scripts/results.py write"


@pytest.mark.slow
def test_score_fills_page_and_reuses_cache(root, monkeypatch):
    expected = [f"{item.psnr:.2f}" for item in evaluate(root / "Set12", sigmas=[15, 25, 50], gray=True)]
    assert f"| `gwnet-fast` (safeguarded) | - / {expected[1]} / - |" in run_score_step(root, "--quick")
    page = run_score_step(root)
    assert f"| `gwnet-fast` (safeguarded) | {' / '.join(expected)} |" in page
    assert "| *MWRDCNN (published)* | 33.06 / 30.71 / 27.66 |" in page
    assert "| Exact | inf |" in page
    assert (root / "docs" / "figures" / "psnr-sigma.png").exists()
    assert [len(json.loads(path.read_text())[0]["images"]) for path in (root / "cache").iterdir()] == [1] * 8
    monkeypatch.delattr(measurements, "evaluate")
    assert run_score_step(root) == page


def test_write_hides_scores_of_other_weights(root, monkeypatch):
    assert "`gwnet-fast` (safeguarded)" in run_score_step(root, "--quick")
    monkeypatch.setattr(stored_results, "_compute_checksum", lambda path: 1)
    assert "gwnet-fast" not in run_step(root, "write")


@pytest.mark.slow
def test_time_and_previews_add_figures(root, monkeypatch):
    monkeypatch.setattr(measurements, "MODELS", ("gwnet-fast",))
    run_step(root, "time", root, "--model", "gwnet-fast", "--model", "wavelet")
    page = run_step(root, "previews")
    names = sorted(path.name for path in (root / "docs" / "figures").iterdir())
    assert names == ["crops.png", "psnr-time.png", "subbands.png"]
    assert all(f"(figures/{name})" in page for name in names)
    assert "| `wavelet` |" in page


def test_score_rejects_incomplete_benchmark(root, capsys):
    shutil.copy(root / "Set12" / "a.png", root / "Set12" / "b.png")
    with pytest.raises(SystemExit):
        run_score_step(root)
    assert "Set12 has 2 images, but the benchmark has 1" in capsys.readouterr().err


def test_cache_key_depends_on_weights_images_protocol_and_seed(root, monkeypatch):
    def compute_key(model="gwnet-fast"):
        return measurements.compute_cache_key(root / "Set12", model, Condition("Set12", 1, 25))

    keys = [compute_key(), compute_key(), compute_key("gwnet-base")]
    Image.fromarray(data.camera()[:64, :64]).save(root / "Set12" / "a.png")
    keys.append(compute_key())
    for name, value in (("PROTOCOL", "mwdcnn"), ("SEED", 1)):
        monkeypatch.setattr(measurements, name, value)
        keys.append(compute_key())
    assert keys[0] == keys[1]
    assert len(set(keys)) == 5


def test_merge_adds_evaluate_output(root):
    path, row = write_scores(root)
    assert f"| `gwnet-fast` (safeguarded) | - / {row['psnr']:.2f} / - |" in run_step(root, "merge", path)
    path, _ = write_scores(root, model="run/model.keras", mode="bare", weights={})
    assert "gwnet-base" not in run_step(root, "merge", path)
    assert "| `gwnet-base` (bare) | - / " in run_step(root, "merge", path, "--as-model", "gwnet-base")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": {"gwnet-fast": 1}}, "used the weights"),
        ({"seed": 1}, "--seed 0"),
        ({"protocol": "mwdcnn"}, "--protocol standard"),
        ({"images": []}, "incomplete"),
        ({"sigma": 30}, "not on the results page"),
    ],
)
def test_merge_rejects_incomparable_row(root, capsys, changes, message):
    with pytest.raises(SystemExit):
        run_step(root, "merge", write_scores(root, **changes)[0])
    assert message in capsys.readouterr().err
    assert not (root / "results.json").exists()


def test_models_command_shows_only_current_scores(monkeypatch):
    def get_row(name):
        lines = CliRunner().invoke(build_app(), ["models"], catch_exceptions=False).output.splitlines()
        return next(line.split() for line in lines if line.split()[:1] == [name])

    monkeypatch.setattr(stored_results, "is_current", lambda weights: True)
    assert all(map(get_row, PRESETS))
    assert get_row("gwnet-stack")[-5:] == ["-"] * 5 != get_row("gwnet-fast")[-5:]
    assert f"{StoredResults().find_score('mwrdcnn', 'Set12', 1, 25)['psnr']:.2f}" in " ".join(
        get_row("mwrdcnn-gray")
    )
    monkeypatch.setattr(stored_results, "is_current", lambda weights: False)
    assert get_row("mwrdcnn-gray")[-5:] == ["-"] * len(HEADLINE_BENCHMARKS)
