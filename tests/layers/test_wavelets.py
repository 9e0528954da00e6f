import numpy as np
import pytest
import pywt
from hypothesis import given
from hypothesis import strategies as st

from tfwave.layers import DWT, IDWT

sizes = st.integers(1, 21)
cases = given(
    st.sampled_from(["haar", "db2", "db3", "db6", "sym4", "coif2"]), sizes, sizes, st.sampled_from([1, 3, 6])
)


def create_random_image(*shape):
    return np.random.default_rng(0).normal(size=(2, *shape)).astype("float32")


@pytest.mark.parametrize("wavelet", ["db20", "sym2", "sym20", "coif1", "coif17"])
def test_dwt_accepts_every_orthogonal_family(wavelet):
    image = create_random_image(5, 6, 1)
    approximation, details = pywt.dwt2(image, wavelet, mode="zero", axes=(1, 2))
    bands = DWT(wavelet)(image)
    np.testing.assert_allclose(bands, np.concatenate([approximation, *details], -1), atol=1e-5)
    np.testing.assert_allclose(IDWT(wavelet)(bands, like=image), image, atol=1e-5)


@cases
def test_dwt_and_idwt_match_pywavelets(wavelet, height, width, channels):
    image = create_random_image(height, width, channels)
    low, details = pywt.dwt2(image, wavelet, mode="zero", axes=(1, 2))
    bands = np.concatenate([low, *details], -1)
    np.testing.assert_allclose(DWT(wavelet)(image), bands, atol=1e-5)
    low, *details = np.split(other := create_random_image(*bands.shape[1:]), 4, -1)
    expected = pywt.idwt2((low, details), wavelet, mode="zero", axes=(1, 2))
    np.testing.assert_allclose(IDWT(wavelet)(other), expected, atol=1e-5)


@pytest.mark.parametrize(("scaling", "energy"), [("orthonormal", 1), ("unnormalised", 4)])
@cases
def test_idwt_inverts_dwt(scaling, energy, wavelet, height, width, channels):
    image = create_random_image(height, width, channels)
    bands = DWT(wavelet, scaling)(image)
    assert np.square(bands).sum() == pytest.approx(energy * np.square(image).sum(), rel=1e-4)
    np.testing.assert_allclose(IDWT(wavelet, scaling)(bands, like=image), image, atol=1e-5)


def test_dwt_unnormalized_scaling_sums_each_cell():
    cell = np.float32([[1, 2], [4, 8]]).reshape(1, 2, 2, 1)
    np.testing.assert_allclose(np.ravel(DWT(scaling="unnormalised")(cell)), [15, -9, -5, 3], atol=1e-5)
