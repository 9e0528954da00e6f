"""Runs the examples of docs/serving.md, in order, against the test server, and checks their exports."""

import contextlib
import shlex
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import tfwave
from tests.doc_examples import read_examples
from tests.export.reference import RUNTIMES, assert_matches, create_edge_case_images, create_noisy_image
from tfwave.cli import build_app

pytestmark = pytest.mark.slow

# These need Docker or a cluster, or start what the tests have started already.
NOT_RUN = ("docker ", "tfwave serve ", "TFWAVE_TEST_SERVER=")
PIXELS = (create_noisy_image(75, 101) * 255).astype("uint8")
HAS_SHELL_TOOLS = bool(shutil.which("curl") and shutil.which("jq"))


@pytest.fixture(scope="module")
def examples(served, rest_url, tmp_path_factory):
    """Run the examples, and return their directory, their variables and their denoised images."""
    pytest.importorskip("onnxruntime")
    pytest.importorskip("ai_edge_litert")
    directory, variables, results = tmp_path_factory.mktemp("examples"), {}, []
    with contextlib.chdir(directory):
        Image.fromarray(PIXELS).save("noisy.png")
        for language, example in read_examples("docs/serving.md"):
            code = example.replace("http://127.0.0.1:8501", rest_url).replace(
                "127.0.0.1:8500", served.address
            )
            if code.startswith(NOT_RUN):
                continue
            if language == "python":
                exec(code, variables)
                clean = np.asarray(variables.pop("clean"))
                results.append(clean if clean.dtype == np.uint8 else np.clip(clean * 255, 0, 255))
            elif code.startswith("tfwave "):
                for line in code.splitlines():
                    CliRunner().invoke(
                        build_app(), shlex.split(line, comments=True)[1:], catch_exceptions=False
                    )
            elif HAS_SHELL_TOOLS:
                subprocess.run(["bash", "-o", "pipefail", "-c", code], check=True, timeout=120)
            if Path("clean.png").exists():
                results.append(np.asarray(Image.open("clean.png")))
                Path("clean.png").unlink()
    return SimpleNamespace(directory=directory, variables=variables, results=results)


def test_examples_match_library(examples):
    expected = tfwave.denoise(PIXELS, precision="float32").astype(float)
    assert len(examples.results) == 6 + 2 * HAS_SHELL_TOOLS
    for result in examples.results:
        np.testing.assert_allclose(result, expected, atol=1)


@pytest.mark.parametrize(("format", "name"), [("onnx", "denoiser.onnx"), ("litert", "denoiser.tflite")])
def test_converter_preserves_default_model_and_safeguards(examples, format, name):
    run = RUNTIMES[format](examples.directory / name)
    edge_case_images = create_edge_case_images()
    for label, image in edge_case_images.items():
        assert_matches(run(image[None])[0], image, "gwnet-fast", label)
    pair = np.stack([edge_case_images["star"], edge_case_images["other units"]])
    for image, result in zip(pair, run(pair), strict=True):
        assert_matches(result, image, "gwnet-fast")


@pytest.mark.parametrize("channels", [1, 3])
def test_keras_export_of_default_matches_library(examples, channels):
    image = create_noisy_image(channels=channels)
    assert_matches(np.asarray(examples.variables["denoiser"](image[None]))[0], image, "gwnet-fast")
