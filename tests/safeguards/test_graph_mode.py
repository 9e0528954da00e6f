import numpy as np
import pytest
import tensorflow as tf

import tfwave
from tests.sample_images import photograph, with_noise
from tfwave.models import Safeguarded

pytestmark = pytest.mark.slow

NOISY = with_noise(photograph(75, 90, gray=True))
COLUMNS = np.arange(90)
IMAGES = {
    "photograph": NOISY,
    "masked": np.where(COLUMNS < 20, 1, np.where(COLUMNS == 50, np.nan, NOISY)),
    "high-range": (NOISY + 1) * np.where(COLUMNS < 40, 1, 1e4),
    "counts": np.random.default_rng(0).poisson(0.1, (75, 90)),
    "drawing": NOISY > 0.5,
    "inset": np.pad(NOISY[:44, :44], [(4, 0), (500, 1500)], constant_values=1),
    "tiny": NOISY[:2, :3],
}


@pytest.fixture(scope="module")
def graph():
    return tf.function(
        Safeguarded(tfwave.load_model(), tfwave.load_model("gwnet-gray")),
        input_signature=[tf.TensorSpec((None, None, None, 1))],
    )


@pytest.mark.parametrize("name", IMAGES)
def test_safeguarded_matches_denoise(graph, name):
    image = IMAGES[name].astype("float32")
    expected = tfwave.denoise(image, precision="float32")
    np.testing.assert_allclose(graph(image[None, ..., None])[0, ..., 0], expected, atol=1e-3, rtol=1e-3)
