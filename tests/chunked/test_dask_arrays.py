import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.chunked.fakes import FakeDenoiser
from tfwave.chunked import blocks, denoise_lazily, is_dask_array
from tfwave.errors import InputError

da = pytest.importorskip("dask.array", reason="needs the 'zarr' extra")


@given(
    st.data(), st.sampled_from(["TYX", "YXZ", "TZYX", "CtYXS", "YX", "QYX"]), st.sampled_from([1, 400, 2**20])
)
def test_denoise_lazily_equals_eager_at_any_chunking(data, axes, max_bytes):
    shape = [data.draw(st.integers(1, 40 if letter in "TtZ" and len(axes) == 3 else 5)) for letter in axes]
    chunks = [data.draw(st.integers(1 + size // 8, size)) for size in shape]
    pixels = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "MAX_BLOCK_BYTES", max_bytes)
        lazy = denoise_lazily(FakeDenoiser("float32"), da.from_array(pixels, chunks), axes)
    assert (lazy.shape, lazy.dtype) == (pixels.shape, np.float32)
    assert np.array_equal(lazy.compute(scheduler="sync"), FakeDenoiser("float32")(pixels, axes.upper()))


def test_denoise_lazily_computes_only_requested_block():
    denoiser = FakeDenoiser()
    lazy = denoise_lazily(denoiser, da.ones((2000, 3, 8, 8), chunks=(1, 1, 4, 4)), "TCYX")
    assert is_dask_array(lazy)
    assert not is_dask_array(np.ones(3))
    assert denoiser.shapes == []
    lazy[1000, 1].compute(scheduler="sync")
    assert denoiser.shapes == [(20, 1, 8, 8)]


def test_denoise_lazily_bounds_block_size():
    lazy = denoise_lazily(
        FakeDenoiser(), da.ones((4096,) * 3, chunks=(4096, 256, 256), dtype="uint16"), "ZYX"
    )
    assert 2 * np.prod(lazy.chunksize) <= blocks.MAX_BLOCK_BYTES


def test_denoise_lazily_rejects_invalid_array():
    array = da.ones((4, 8, 8))
    with pytest.raises(InputError, match="compute_chunk_sizes"):
        denoise_lazily(FakeDenoiser(), array[array[:, 0, 0] > 0], "TYX")
    with pytest.raises(InputError, match="complex"):
        denoise_lazily(FakeDenoiser(), array * 1j, "TYX")
