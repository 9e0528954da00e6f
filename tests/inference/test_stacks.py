"""Denoising frames with their neighbors."""

import weakref

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from scipy import ndimage
from skimage import data

import tfwave
from tests.sample_images import with_noise
from tfwave.errors import InputError
from tfwave.export.graph_stacks import denoise_sequence
from tfwave.images.frame import Frame, FramePosition
from tfwave.inference.axes import split_frames
from tfwave.inference.neighbors import attach_neighbors
from tfwave.safeguards import NUMPY
from tfwave.safeguards.stacks import align_windows, compute_window_indices

SCENE = data.camera()[100:400, 100:400] / 255


def create_pan(row_step, column_step, frame_count=5, size=96):
    corners = [(60 + t * row_step, 100 + t * column_step) for t in range(frame_count)]
    return np.array([SCENE[top : top + size, left : left + size] for top, left in corners])


def to_windows(frames):
    return frames.transpose(1, 2, 0)[None]


@pytest.mark.parametrize(
    ("index", "frame_count", "expected"),
    [(0, 9, [2, 1, 0, 1, 2]), (4, 9, [2, 3, 4, 5, 6]), (7, 9, [5, 6, 7, 8, 7]), (0, 2, [0, 1, 0, 1, 0])],
)
def test_compute_window_indices_reflects_at_ends(index, frame_count, expected):
    assert compute_window_indices(NUMPY, index, frame_count).tolist() == expected


@pytest.mark.parametrize("steps", [(0, 0), (1, 0), (-3, 7)])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_align_windows_undoes_translation(steps, dtype):
    noisy = (with_noise(create_pan(*steps), 15) * 1000 + 500).astype(dtype)
    aligned, agreement = align_windows(NUMPY, to_windows(noisy))
    assert agreement.all()
    assert aligned.dtype == dtype
    for t in range(5):
        expected = np.roll(noisy[t], (t - 2) * np.array(steps), (0, 1))
        np.testing.assert_array_equal(aligned[0, 16:-16, 16:-16, t], expected[16:-16, 16:-16])


@pytest.mark.parametrize("photons", [0.1, 1, 100])
def test_align_windows_leaves_pure_noise_unshifted(photons):
    windows = np.random.default_rng(0).poisson(photons, (8, 128, 128, 5))
    aligned, agreement = align_windows(NUMPY, windows)
    np.testing.assert_array_equal(aligned, windows)
    assert agreement.all()


DISAGREEING = {
    "unrelated": lambda: with_noise(np.array([np.rot90(SCENE[:96, 50:146], t) for t in range(5)])),
    "rotating": lambda: with_noise(
        np.array([ndimage.rotate(SCENE[:96, 50:146], 9 * t, reshape=False) for t in range(5)]), 5
    ),
    "copies": lambda: with_noise(SCENE[:96, :96])[None].repeat(5, 0),
    "missing": lambda: (
        with_noise(create_pan(0, 0)) * np.float32([np.nan, np.nan, 1, np.nan, np.nan])[:, None, None]
    ),
}


@pytest.mark.parametrize("name", DISAGREEING)
def test_denoise_treats_disagreeing_frame_alone(name):
    noisy = DISAGREEING[name]()
    actual = tfwave.Denoiser(precision="float32")(noisy, "TYX", frame_range=slice(2, 3))
    np.testing.assert_allclose(actual[0], tfwave.denoise(noisy[2], precision="float32"), atol=1e-4)


@given(shape=st.tuples(st.integers(1, 7), st.integers(1, 3), st.integers(1, 3)), order=st.permutations("TZC"))
def test_attach_neighbors_never_mixes_sequences(shape, order):
    axes = "".join(order)
    stack = np.arange(np.prod(shape)).reshape(*shape, 1, 1)
    lengths = dict(zip(axes, shape, strict=True))
    axis = next((axes.index(letter) for letter in "TZ" if lengths[letter] > 1), None)
    items = list(attach_neighbors(split_frames(stack, axes + "YX"), "auto"))
    assert [item.frame.pixels.item() for item in items] == list(range(stack.size))
    for index, item in zip(np.ndindex(shape), items, strict=True):
        expected = []
        if axis is not None:
            sequence = stack[(*index[:axis], slice(None), *index[axis + 1 :])].ravel()
            expected = np.pad(sequence, 2, "reflect")[index[axis] : index[axis] + 5].tolist()
        assert [frame.pixels.item() for frame in item.window] == expected


def test_attach_neighbors_holds_bounded_number_of_frames():
    alive, counts = weakref.WeakValueDictionary(), []

    def read_frames():
        for index in np.ndindex(30, 20, 2):
            alive[index] = frame = Frame(
                np.zeros((1, 1, 1)), position=FramePosition(0, "PTC", index, (30, 20, 2))
            )
            yield frame

    counts += [len(alive) for _ in attach_neighbors(read_frames(), "auto")]
    assert len(counts) == 1200
    assert max(counts) <= 16


def test_attach_neighbors_handles_incomplete_sequences():
    present = [(0, 3), (0, 4), (0, 5), (0, 7), (1, 0)]
    frames = [Frame(np.full((1, 1, 1), t), position=FramePosition(s, "T", (t,), (99,))) for s, t in present]
    windows = [[frame.pixels.item() for frame in item.window] for item in attach_neighbors(frames, "auto")]
    assert windows == [[5, 4, 3, 4, 5], [], [3, 4, 5, 4, 7], [], []]


def test_denoise_depends_only_on_window():
    denoiser, noisy = tfwave.Denoiser(precision="float32"), with_noise(create_pan(1, 0, 9, 48))
    assert denoiser.get_window(noisy.shape, "ZYX") == (0, 2)
    np.testing.assert_allclose(denoiser(noisy[2:7], "ZYX")[2], denoiser(noisy, "ZYX")[4], atol=1e-5)


def test_neighbors_selects_axis():
    noisy = with_noise(np.stack([create_pan(0, 0, 3, 48)] * 2))
    denoise = tfwave.Denoiser(precision="float32").replace
    np.testing.assert_allclose(
        denoise(neighbors="z")(noisy, "TZYX")[1], denoise()(noisy[1], "ZYX"), atol=1e-5
    )
    np.testing.assert_allclose(
        denoise(neighbors="none")(noisy, "TZYX")[1, 1], denoise()(noisy[1, 1]), atol=1e-5
    )
    assert np.abs(denoise()(noisy, "TZYX")[1, 1] - denoise()(noisy[1, 1])).max() > 0.01


def test_denoise_preserves_missing_pixels_of_each_frame():
    noisy = with_noise(create_pan(0, 0, size=64))
    noisy[np.random.default_rng(1).random(noisy.shape) < 0.01] = np.nan
    np.testing.assert_array_equal(np.isnan(tfwave.denoise(noisy, axes="TYX")), np.isnan(noisy))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"neighbors": "C"}, "one of auto, T, Z, none"),
        ({"neighbors": "Z"}, "needs that letter in axes"),
        ({"neighbors": "T", "model": "gwnet-gray"}, "stack network"),
    ],
)
def test_denoise_rejects_invalid_neighbors(arguments, message):
    with pytest.raises(InputError, match=message):
        tfwave.denoise(np.zeros((3, 8, 8)), axes="TYX", **arguments)


@pytest.mark.slow
def test_denoise_sequence_matches_numpy_windows():
    noisy = with_noise(np.concatenate([create_pan(2, -3, 4), SCENE[None, 200:296, :96]]))
    function = tf.function(
        lambda frames: denoise_sequence(frames, lambda x: ops.mean(x, 3, keepdims=True)),
        input_signature=[tf.TensorSpec([None, None, None, 1])],
        autograph=False,
    )
    windows = np.concatenate([to_windows(noisy[compute_window_indices(NUMPY, t, 5)]) for t in range(5)])
    aligned, agreement = align_windows(NUMPY, windows)
    assert agreement.tolist() == [True] * 4 + [False]
    assert not np.array_equal(aligned, windows)
    expected = np.where(agreement[:, None, None], aligned.mean(3), noisy)
    np.testing.assert_allclose(function(noisy[..., None])[..., 0], expected, atol=1e-6)
