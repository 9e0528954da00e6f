"""The plugin in a real napari window. `test_napari.py` runs this file under Xvfb."""

import threading
import time
from pathlib import Path

import dask.array
import napari
import npe2
import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from napari.layers import Image
from qtpy.QtWidgets import QApplication

import tfwave.napari_plugin
from tests.sample_images import photograph, psnr, with_noise
from tfwave.napari_plugin import layers, tasks
from tfwave.napari_plugin.preview_layers import DENOISED_NAME, REMOVED_NAME

CLEAN = photograph(96, 128, gray=True)
NOISY = with_noise(CLEAN)


@pytest.fixture(scope="module")
def _window():
    manager = npe2.PluginManager.instance()
    manager.discover()
    if "tfwave" not in manager:
        manager.register(
            npe2.PluginManifest.from_file(Path(tfwave.napari_plugin.__file__).with_name("napari.yaml"))
        )
    viewer = napari.Viewer()
    viewer.window.resize(900, 480)  # Software rendering takes time in proportion to the canvas.
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(_window):
    yield _window
    _window.window.remove_dock_widget("all")
    QApplication.processEvents()
    _window.layers.clear()
    _window.dims.ndisplay = 2


def open_widget(viewer):
    _, widget = viewer.window.add_plugin_dock_widget("tfwave", "Denoise")
    QApplication.processEvents()
    viewer.reset_view()  # The dock has narrowed the canvas.
    return widget


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        QApplication.processEvents()
        time.sleep(0.005)


def wait_for_preview(viewer, condition=lambda layer: True):
    wait_until(lambda: DENOISED_NAME in viewer.layers and condition(viewer.layers[DENOISED_NAME]))
    return viewer.layers[DENOISED_NAME]


def run_to_completion(widget):
    widget.run_button.click()
    wait_until(lambda: widget.run_button.text() == "Run")
    return widget.run_label.text()


@pytest.mark.parametrize(
    ("shape", "arguments", "expected"),
    [
        ((8, 8), {}, "YX"),
        ((8, 8, 3), {"rgb": True}, "YXS"),
        ((9, 9, 2, 8, 8), {}, "TZCYX"),
        ((9, 8, 8), {"metadata": {"axes": "ZYX"}}, "ZYX"),
        ((9, 8, 8), {"metadata": {"axes": "ZCYX"}}, "ZYX"),
        ((9, 8, 8), {"metadata": {"axes": [{"name": name} for name in "cyx"]}}, "CYX"),
        ((9, 9, 8, 8), {"axis_labels": ("Depth", "other", "row", "column")}, "ZTYX"),
        ((9, 8, 8), {"metadata": {"axes": 5}}, "TYX"),
    ],
)
def test_infer_axes_reads_metadata_or_guesses(shape, arguments, expected):
    assert layers.infer_axes(Image(np.zeros(shape, np.uint8), **arguments)) == expected


@pytest.mark.parametrize(
    ("name", "shape", "axes", "expected"),
    [
        ("a.tif", (3, 7, 8, 9), "ZCYX", "ZCYX"),
        ("a.tif", (7, 8, 9), "QYX", "TYX"),
        ("a.npy", (7, 8, 9), "", "TYX"),
    ],
)
@pytest.mark.usefixtures("_window")
def test_infer_axes_reads_source_file(tmp_path, name, shape, axes, expected):
    if axes:
        tifffile.imwrite(tmp_path / name, np.zeros(shape, np.uint8), metadata={"axes": axes})
    else:
        np.save(tmp_path / name, np.zeros(shape, np.uint8))
    (layer,) = ViewerModel().open(tmp_path / name, plugin="napari")
    assert layers.infer_axes(layer) == expected


def test_preview_follows_controls(viewer):
    source = viewer.add_image(NOISY, colormap="magma", contrast_limits=(0.1, 0.9))
    widget = open_widget(viewer)
    preview = wait_for_preview(viewer, lambda layer: layer.data.shape == NOISY.shape)
    np.testing.assert_allclose(preview.data, tfwave.denoise(NOISY), atol=1e-6)
    assert float(widget.sigma_label.text()) == pytest.approx(25 / 255, rel=0.25)
    assert (preview.colormap.name, viewer.layers.selection.active) == ("magma", source)
    source.contrast_limits = (0.2, 0.5)
    assert preview.contrast_limits == [0.2, 0.5]

    widget.removed_box.setChecked(True)
    np.testing.assert_allclose(viewer.layers[REMOVED_NAME].data, NOISY - preview.data, atol=1e-6)
    widget.noise_scale_slider.setValue(0.5)
    expected = tfwave.denoise(NOISY, noise_scale=0.5)
    wait_for_preview(viewer, lambda layer: np.allclose(layer.data, expected, atol=1e-6))
    widget.strength_slider.setValue(0.25)  # This needs no network, so it applies at once.
    np.testing.assert_allclose(preview.data, tfwave.denoise(NOISY, strength=0.25, noise_scale=0.5), atol=1e-6)
    assert widget.layer_box.count() == 1

    viewer.layers.remove(preview)
    wait_until(lambda: len(viewer.layers) == 1 and not widget.preview_box.isChecked())


def test_preview_follows_slider_and_camera(viewer):
    stack = np.stack([with_noise(CLEAN, seed=seed) for seed in range(6)])
    source = viewer.add_image(stack, scale=(3, 0.5, 0.5), translate=(30, 7, -9), rotate=20)
    widget = open_widget(viewer)
    viewer.dims.set_point(0, 30 + 3 * 4)
    viewer.scene.camera.zoom *= 4
    preview = wait_for_preview(
        viewer, lambda layer: 1 < layer.data.shape[-1] < 100 and layer.translate[0] == 42
    )
    origin = np.rint(source.world_to_data(preview.data_to_world((0, 0, 0)))).astype(int)
    region = tuple(slice(start, start + size) for start, size in zip(origin, preview.data.shape, strict=True))
    np.testing.assert_allclose(preview.data, tfwave.denoise(stack, axes="TYX")[region], atol=2 / 255)

    widget.axes_edit.setText("YX")
    wait_until(lambda: "one letter per axis" in widget.preview_label.text())
    assert DENOISED_NAME not in viewer.layers
    assert run_to_completion(widget).startswith("Failed: axes")
    widget.axes_edit.setText("zyx")
    viewer.dims.ndisplay = 3
    wait_until(lambda: "2D view" in widget.preview_label.text())


def test_preview_of_large_view_is_limited_to_its_center(viewer):
    viewer.add_image(noisy := np.tile(NOISY[:16], (1, 24)))
    widget = open_widget(viewer)
    wait_until(lambda: widget.preview_label.text() == "Previewing 1024 x 16 pixels.")
    preview = viewer.layers[DENOISED_NAME]
    assert preview.translate.tolist() == [0, 1024]
    np.testing.assert_allclose(preview.data, tfwave.denoise(noisy)[:, 1024:2048], atol=1 / 255)
    viewer.window.remove_dock_widget("all")
    assert len(viewer.layers) == 1


def test_preview_follows_data_that_is_edited_in_place(viewer):
    source = viewer.add_image(pixels := NOISY[:48, :48].copy())
    widget = open_widget(viewer)
    wait_until(lambda: widget.preview_label.text() == "Previewing 48 x 48 pixels.")
    pixels *= 0.5
    source.data = pixels
    expected = tfwave.denoise(pixels)
    wait_for_preview(viewer, lambda layer: np.allclose(layer.data, expected, atol=1e-6))


@pytest.mark.parametrize("rgb", [False, True])
def test_run_adds_layer_with_same_appearance(viewer, rgb):
    clean = photograph(96, 128, gray=not rgb)
    noisy = np.rint(with_noise(clean).clip(0, 1) * 255).astype(np.uint8)
    appearance = {"scale": (2, 3), "translate": (5, 6), "contrast_limits": (10, 200), "gamma": 0.8}
    source = viewer.add_image(noisy, name="<b>cells", colormap=None if rgb else "green", **appearance)
    widget = open_widget(viewer)
    widget.removed_box.setChecked(True)
    wait_for_preview(viewer)
    assert run_to_completion(widget) == "Added <b>cells denoised."
    _, result = viewer.layers
    assert (result.data.dtype, result.colormap.name) == ("uint8" if rgb else "float32", source.colormap.name)
    assert psnr(result.data / 255, clean) > psnr(noisy / 255, clean) + 5
    for name, value in appearance.items():
        np.testing.assert_array_equal(getattr(result, name), value)


def test_run_leaves_ui_responsive_and_can_be_cancelled(viewer, monkeypatch):
    threads = []

    def denoise_forever(self, noisy, axes, progress):
        threads.append(threading.current_thread())
        progress(noisy.size // 2)
        while True:
            progress(0)
            time.sleep(0.005)

    viewer.add_image(NOISY)
    widget = open_widget(viewer)
    widget.preview_box.setChecked(False)
    monkeypatch.setattr(tasks.Denoiser, "__call__", denoise_forever)
    widget.run_button.click()
    wait_until(lambda: widget.progress_bar.value() == 50)
    assert run_to_completion(widget) == "Canceled."
    assert len(viewer.layers) == 1
    assert threads[0] is not threading.main_thread()


@pytest.mark.parametrize("multiscale", [False, True])
def test_dask_layer_stays_lazy(viewer, multiscale):
    loaded_indices = set()

    def load_plane(block_id):
        loaded_indices.add(block_id[0])
        return with_noise(CLEAN, seed=block_id[0])[None]

    stack = dask.array.map_blocks(load_plane, chunks=((1,) * 200, *NOISY.shape), meta=NOISY[None][:0])
    viewer.add_image([stack, stack[:, ::2, ::2]] if multiscale else stack, contrast_limits=(0, 1))
    widget = open_widget(viewer)
    wait_for_preview(viewer, lambda layer: layer.data.shape == (1, *NOISY.shape))
    assert run_to_completion(widget).startswith("Added")
    result = viewer.layers[-1]
    assert result.multiscale == multiscale
    assert all(
        isinstance(level, dask.array.Array) for level in (result.data if multiscale else [result.data])
    )
    assert len(loaded_indices) < 20
    expected = tfwave.denoise(stack[:4].compute(), axes="TYX")[:2]
    np.testing.assert_allclose((result.data[0] if multiscale else result.data)[:2], expected, atol=2 / 255)
