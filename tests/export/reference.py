"""Test images, runtimes, and the comparison of an export's result with the library's."""

import numpy as np
import pytest

from tfwave.inference import Denoiser, get_local_engine


def create_noisy_image(height=37, width=51, channels=3):
    rows, columns = np.mgrid[:height, :width]
    waves = np.sin(rows / 9)[..., None] * np.cos(columns[..., None] / np.linspace(7, 13, channels))
    noise = np.random.default_rng(0).normal(0, 0.08, waves.shape)
    return np.clip(0.5 + 0.25 * waves + noise, 0, 1).astype("float32")


def create_edge_case_images():
    """Return RGB images that exercise each of the safeguards, by name."""
    plain, rng = create_noisy_image(77, 93), np.random.default_rng(0)
    masked, star = plain.copy(), plain.copy()
    masked[:20], masked[40, 40], masked[60, 9] = 0, np.nan, np.inf
    star[30:33, 50:53] = 1e4 * np.outer([0.4, 1, 0.5], [0.6, 1, 0.3])[..., None]
    masked[50:56, 70:75], masked[66, 30] = -9999, 500
    # The estimator's grid has gaps at this height, so it must move a block onto the inset.
    inset = np.zeros((900, 40, 3), "float32")
    inset[38:76] = plain[:38, :40]
    return {
        "plain": plain,
        "letterbox, NaN, infinity, nodata values and a hot pixel": masked,
        "star": star,
        "inset": inset,
        "other units": plain * 4000 - 1000,
        "photons": rng.poisson(0.3, plain.shape).astype("float32"),
        "drawing": (np.indices(plain.shape).sum(0) // 5 % 2).astype("float32"),
        "constant": np.full_like(plain, 0.3),
        "2x3": plain[:2, :3].copy(),
        "1x1": plain[:1, :1].copy(),
    }


def assert_matches(result, noisy, model, label=""):
    """Compare `result` with the library's in float32, within one 8-bit level of the image's 1-99% range."""
    expected = Denoiser(get_local_engine(model, "float32", "tensorflow"), tile=max(*noisy.shape, 16))(noisy)
    level = max(np.ptp(np.percentile(noisy[np.isfinite(noisy)], [1, 99])), 1) / 255
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    tolerance = level if noisy.dtype.kind == "f" else np.iinfo(noisy.dtype).max / 255
    np.testing.assert_allclose(result.astype(float), expected, rtol=1e-4, atol=tolerance, err_msg=label)


def open_onnx(path):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return lambda image: session.run(["denoised"], {"image": image})[0]


def open_litert(path):
    runner = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(str(path)).get_signature_runner()
    return lambda image: runner(image=image)["denoised"]


RUNTIMES = {"onnx": open_onnx, "litert": open_litert}
