import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from skimage import data as samples
from typer.testing import CliRunner

from tests.doc_examples import ROOT, read_examples_in
from tests.sample_images import psnr
from tfwave.cli import COMMANDS, build_app

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.fixture
def _repository_copy(tmp_path, monkeypatch):
    (tmp_path / "docs/images").mkdir(parents=True)
    shutil.copy(ROOT / "docs/images/noisy.jpg", tmp_path / "docs/images")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("_repository_copy")
@pytest.mark.parametrize("runtime", ["auto", "tensorflow"])
@pytest.mark.slow
def test_readme_command_denoises_sample_without_logs(runtime):
    command = shlex.split(
        re.search(r"^uv run .* (tfwave denoise .*)$", (ROOT / "README.md").read_text(), re.M)[1], True
    )
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"} | {
        "TFWAVE_RUNTIME": runtime
    }
    process = subprocess.run(
        [sys.executable, "-m", *command], env=environment, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    before, after = (np.asarray(Image.open(f"docs/images/noisy{part}.jpg")) for part in ("", ".denoised"))
    assert psnr(after, samples.chelsea(), 255) > psnr(before, samples.chelsea(), 255) + 4


@pytest.mark.usefixtures("_repository_copy")
@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/models.md"])
@pytest.mark.slow
def test_python_examples_run(page):
    examples = read_examples_in("python", page)
    assert examples
    for example in examples:
        exec(example, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_point_to_existing_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_help_has_examples_and_imports_no_framework():
    for name in COMMANDS:
        assert (
            f"tfwave {name}"
            in CliRunner().invoke(build_app(), [name, "--help"]).output.partition("Example")[2]
        )
    check = "import sys, tfwave.cli; tfwave.cli.build_app(); assert not {'keras', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_shows_no_python_type_names(command):
    result = CliRunner().invoke(build_app(), [*command, "--help"])
    assert (result.exit_code, re.findall(r"<(?:bool|list|int|float|str|path|file)\b", result.output)) == (
        0,
        [],
    )


def test_version_matches_newest_changelog_entry():
    newest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    assert CliRunner().invoke(build_app(), ["--version"]).output == f"tfwave {newest}\n"


@pytest.mark.slow
def test_documented_names_are_importable():
    names = {name for page in PAGES for name in re.findall(r"`tfwave\.([\w.]*\w)", page.read_text())}
    assert len(names) > 5
    check = f"import operator, tfwave; operator.attrgetter(*{sorted(names)})(tfwave)"
    subprocess.run([sys.executable, "-c", check], check=True)
