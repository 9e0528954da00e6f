import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfwave
from tests.sample_images import mark_slow_presets, photograph, with_noise
from tfwave.presets import PRESETS
from tfwave.tiling import plan_tiles

sizes = st.integers(1, 700)


@settings(max_examples=200)
@given(sizes, sizes, st.integers(16, 800), st.integers(0, 100), st.sampled_from([8, 16]), st.integers(1, 4))
def test_plan_tiles_covers_image_once_with_halo(height, width, size, halo, multiple, workers):
    covered = np.zeros((height, width), int)
    for rows, columns in plan_tiles(height, width, size, halo, multiple, workers):
        covered[rows.core, columns.core] += 1
        for span, length in ((rows, height), (columns, width)):
            assert span.read.start % multiple == 0
            assert span.read.stop % multiple == 0 or span.read.stop == length
            assert span.read.start <= max(span.core.start - halo, 0)
            assert span.read.stop >= min(span.core.stop + halo, length)
            assert span.core.stop - span.core.start <= 1.25 * size + halo + 2 * multiple
    assert (covered == 1).all()


@pytest.mark.parametrize("model", mark_slow_presets(sorted(PRESETS.keys() - {"gwnet-stack", "gwnet-bayer"})))
@pytest.mark.parametrize(("sigma", "tile"), [(15, 100), (50, 150)])
def test_tiling_matches_full_image(model, sigma, tile):
    noisy = with_noise(photograph(67, 397, gray="gray" in model), sigma)
    noisy = (noisy.clip(0, 1) * 255).round().astype("uint8")
    noisy[:, 180:215] = 255
    tiled, untiled = (tfwave.denoise(noisy, model, tile=size).astype(int) for size in (tile, 4096))
    assert np.abs(tiled - untiled).max() <= 1


@pytest.mark.parametrize("tile", [pytest.param(16, marks=pytest.mark.slow), 64, 150])
def test_tiling_matches_full_image_on_both_axes(tile):
    noisy = with_noise(photograph(170, 163))
    noisy[np.hypot(*(np.mgrid[:170, :163] - 60)) < 45] = 1
    assert np.abs(tfwave.denoise(noisy, tile=tile) - tfwave.denoise(noisy, tile=4096)).max() < 1 / 255


@pytest.mark.parametrize("arguments", [{"axes": "TYX"}, {"axes": "CYX", "mosaic": "GBRG"}])
def test_tiling_matches_full_image_for_stacks_and_mosaics(arguments):
    noisy = with_noise(np.stack([photograph(35, 399, gray=True)] * 2), 15)
    tiled, untiled = (tfwave.denoise(noisy, tile=size, **arguments) for size in (64, 4096))
    assert np.abs(tiled - untiled).max() < 1 / 255
