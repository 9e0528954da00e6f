"""The preview's scheduling and its results, without napari."""

import threading
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfwave
from tests.sample_images import photograph, with_noise
from tfwave.errors import InputError
from tfwave.inference import regions
from tfwave.napari_plugin import preview as preview_module
from tfwave.napari_plugin import tile_order
from tfwave.napari_plugin.preview import PreviewScheduler, PreviewSource, select_area
from tfwave.napari_plugin.tile_order import TileGrid, get_center

CLEAN = np.tile(photograph(40, 128, gray=True), (1, 5))
# The noise varies across the plane, so an estimate from the view alone would give another result.
NOISY = (CLEAN + (with_noise(CLEAN) - CLEAN) * np.linspace(0.3, 1.5, 640)).astype("float32")
VIEW = np.s_[0:40, 32:480]


def create_source(data=NOISY, axes="YX", view=VIEW, **settings):
    return PreviewSource(data, id(data), axes, select_area(data.shape, axes, view), settings)


def iterate_previews(scheduler, source, view, timeout=60):
    """Yield each preview until the scheduler is idle."""
    deadline = time.monotonic() + timeout
    while True:
        if preview := scheduler.update(source, view):
            yield preview
        if not scheduler.is_busy:
            return
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)


def compute_preview(source, view=VIEW, scheduler=None):
    *_, preview = iterate_previews(scheduler or PreviewScheduler(), source, view)
    assert preview.is_complete
    assert preview.plane.source == source
    return preview


@pytest.fixture
def computed_regions(monkeypatch):
    """Replaces the network with a change of `noise_scale`, and lists the regions that it is called on."""
    computed = []

    def compute_change(self, region):
        computed.append(region)
        return np.full(self.pixels[region].shape, self._settings.noise_scale, "float32")

    monkeypatch.setattr(regions.RegionDenoiser, "compute_change", compute_change)
    return computed


@st.composite
def draw_range(draw, length):
    start = draw(st.integers(0, length - 1))
    return slice(start, draw(st.integers(start + 1, min(start + 1024, length))))


@given(
    views=st.lists(st.tuples(draw_range(1300), draw_range(1111)), min_size=1, max_size=3),
    streams=st.integers(1, 4),
)
def test_plan_tiles_computes_each_pixel_once_and_center_first(views, streams):
    grid, counts = TileGrid(1300, 1111), np.zeros((1300, 1111), "uint8")
    for view in views:
        tiles = grid.plan_tiles(view, [], streams)
        assert grid.plan_tiles(view, tiles, streams) == []
        pixel_count = 0
        for tile in tiles:
            pixel_count += 0 if grid.covers(get_center(view)) else counts[tile].size
            counts[tile] += 1
            grid.add(tile)
        assert pixel_count <= (tile_order.CENTER_SIZE + 2 * tile_order.CELL_SIZE) ** 2
        assert grid.covers(view)
        assert counts[view].min() == counts.max() == 1


def test_preview_equals_full_run_after_each_change():
    scheduler = PreviewScheduler()
    for noise_scale, view in [(1, VIEW), (1, np.s_[3:37, 301:640]), (0.5, VIEW)]:
        preview = compute_preview(create_source(noise_scale=noise_scale), view, scheduler)
        expected = tfwave.denoise(NOISY, noise_scale=noise_scale, strength=0.75)[view]
        np.testing.assert_allclose(preview.get_denoised(0.75), expected, atol=1 / 255)
        np.testing.assert_allclose(preview.get_removed(0.75), NOISY[view] - expected, atol=1 / 255)
    assert preview.plane.denoiser.sigma == pytest.approx(tfwave.estimate_noise(NOISY), rel=1e-3)


def create_stack():
    return np.stack([with_noise(CLEAN[:, shift : shift + 48], seed=shift) for shift in range(6)])


def create_with_nan():
    pixels = NOISY[:, :48].copy()
    pixels[9, 9:12] = np.nan, np.inf, -np.inf
    return pixels


@pytest.mark.parametrize(
    ("create_pixels", "axes", "view", "settings"),
    [
        (create_stack, "TYX", np.s_[0:1, 0:40, 5:48], {}),
        (create_stack, "ZYX", np.s_[4:5, 0:40, 5:48], {}),
        (lambda: create_stack().T, "XYT", np.s_[5:48, 0:40, 5:6], {}),
        (create_stack, "CYX", np.s_[2:3, 0:40, 5:48], {}),
        (create_with_nan, "YX", np.s_[0:40, 5:48], {}),
        (lambda: NOISY[:39, :47], "YX", np.s_[1:39, 35:47], {"mosaic": "GBRG"}),
        (lambda: NOISY[:39, :47], "YX", np.s_[1:39, 35:47], {"mosaic": "BGGR"}),
        (lambda: np.random.default_rng(0).poisson(CLEAN[:, :48]).astype(">u2"), "YX", np.s_[3:40, 5:48], {}),
        (lambda: (create_stack()[:4].T.clip(0, 1) * 255).astype("uint8"), "YXS", np.s_[3:48, 5:40, 0:4], {}),
        (lambda: NOISY[:, :48] > 0.5, "YX", np.s_[0:40, 5:48], {"dtype": "float32"}),
    ],
)
def test_preview_equals_full_run_for_each_kind_of_image(create_pixels, axes, view, settings):
    pixels = create_pixels()
    actual = compute_preview(create_source(pixels, axes, view, **settings), view).get_denoised(0.6)
    expected = tfwave.denoise(pixels, axes=axes, strength=0.6, **settings)[view]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    # A value that lies on a rounding boundary may go either way.
    assert np.isclose(actual, expected, atol=1e-5, equal_nan=True).mean() > 0.999


def test_unfinished_part_shows_input_and_never_earlier_settings(computed_regions, monkeypatch):
    scheduler, center_shown = PreviewScheduler(), threading.Event()
    compute_preview(create_source(), scheduler=scheduler)
    compute_change, center = regions.RegionDenoiser.compute_change, get_center(VIEW)

    def compute_center_first(self, region):
        assert center[1].start <= region[1].start < center[1].stop or center_shown.wait(60)
        return compute_change(self, region)

    monkeypatch.setattr(regions.RegionDenoiser, "compute_change", compute_center_first)
    previews = iterate_previews(scheduler, create_source(noise_scale=2), VIEW)
    first, expected = next(previews), NOISY.copy()
    actual = first.get_denoised(1)
    center_shown.set()
    expected[center] += 2
    assert not first.is_complete
    np.testing.assert_array_equal(actual, expected[VIEW])
    np.testing.assert_array_equal(list(previews)[-1].get_denoised(1), NOISY[VIEW] + 2)


def test_panning_reuses_finished_tiles(computed_regions):
    scheduler, source = PreviewScheduler(), create_source()
    compute_preview(source, scheduler=scheduler)
    computed_regions.clear()
    compute_preview(source, np.s_[0:40, 96:544], scheduler)
    assert sum(NOISY[region].size for region in computed_regions) == 40 * 64
    assert scheduler.update(source, VIEW).is_complete
    assert not scheduler.is_busy


def test_noise_scale_reuses_read_and_aligned_window(computed_regions, monkeypatch):
    counts, stack, route_plane = Counter(), create_stack(), regions.route_plane

    class CountingArray:
        shape = stack.shape

        def __getitem__(self, region):
            counts["read"] += 1
            return stack[region]

    monkeypatch.setattr(regions, "route_plane", lambda *args: counts.update(["align"]) or route_plane(*args))
    scheduler, data, view = PreviewScheduler(), CountingArray(), np.s_[2:3, 0:40, 0:48]
    for noise_scale in (1, 2):
        compute_preview(create_source(data, "TYX", view, noise_scale=noise_scale), view, scheduler)
    assert counts == {"read": 1, "align": 1}


def test_dragging_shows_results_and_ends_on_last_value(computed_regions):
    scheduler, shown_scales = PreviewScheduler(), []
    for noise_scale in np.linspace(0.5, 4, 20_000):
        if preview := scheduler.update(create_source(noise_scale=noise_scale), VIEW):
            shown_scales.append(preview.plane.source.settings["noise_scale"])
        if len(set(shown_scales)) == 3:
            break
        time.sleep(0.002)
    assert len(set(shown_scales)) == 3
    preview = compute_preview(create_source(noise_scale=0.25), scheduler=scheduler)
    np.testing.assert_array_equal(preview.get_denoised(1), NOISY[VIEW] + 0.25)


def test_returning_to_superseded_source_completes_it(computed_regions, monkeypatch):
    scheduler, source, is_released = PreviewScheduler(), create_source(), threading.Event()
    compute_change, is_started = regions.RegionDenoiser.compute_change, threading.Event()

    def compute_after_release(self, region):
        is_started.set()
        assert is_released.wait(60)
        return compute_change(self, region)

    monkeypatch.setattr(regions.RegionDenoiser, "compute_change", compute_after_release)
    while not is_started.wait(0.002):
        scheduler.update(source, VIEW)
    scheduler.update(create_source(noise_scale=2), VIEW)
    is_released.set()
    compute_preview(source, scheduler=scheduler)


def test_error_is_raised_once_and_next_source_recovers(computed_regions):
    scheduler, invalid = PreviewScheduler(), create_source(mosaic="CMYG")
    with pytest.raises(InputError, match="no network for this mosaic"):
        compute_preview(invalid, scheduler=scheduler)
    assert list(iterate_previews(scheduler, invalid, VIEW)) == []
    compute_preview(create_source(), scheduler=scheduler)


def test_oversized_plane_is_measured_near_view(computed_regions, monkeypatch):
    monkeypatch.setattr(preview_module, "MAX_PLANE_PIXELS", 1000)
    monkeypatch.setattr(preview_module, "AREA_SIZE", 256)
    source = create_source(view=(view := np.s_[0:40, 300:400]))
    assert (source.area, source.is_entire_plane) == (np.s_[0:40, 192:448], False)
    np.testing.assert_array_equal(compute_preview(source, view).get_denoised(1), NOISY[view] + 1)
