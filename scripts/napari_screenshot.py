"""Write the screenshot of docs/napari.md: xvfb-run python scripts/napari_screenshot.py

The image is the hematoxylin channel of scikit-image's immunohistochemistry sample, with simulated noise.
"""

import time
from collections.abc import Callable
from pathlib import Path

import napari
import numpy as np
from PIL import Image
from qtpy.QtWidgets import QApplication
from skimage import color, data

from tfwave.napari_plugin.preview_layers import DENOISED_NAME
from tfwave.napari_plugin.widget import DenoiseWidget

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "napari.png"


def wait_until(condition: Callable[[], bool]) -> None:
    """Process Qt events until `condition` returns True."""
    while not condition():
        QApplication.processEvents()
        time.sleep(0.005)


def main() -> None:
    """Open the plugin on a sample, and save the window."""
    stain = color.rgb2hed(data.immunohistochemistry())[..., 0]
    noisy = np.random.default_rng(0).poisson(stain / stain.mean() * 5).astype(np.uint16)[32:, 256:]
    viewer = napari.Viewer()
    viewer.window.resize(1280, 600)
    viewer.add_image(noisy, name="nuclei", colormap="gray", contrast_limits=(0, 20))
    widget = DenoiseWidget(viewer)
    viewer.window.add_dock_widget(widget, name="Denoise (tfwave)")
    viewer.canvas.grid.enabled = True
    viewer.canvas.grid.shape = (1, 2)
    wait_until(lambda: DENOISED_NAME in viewer.layers)
    viewer.reset_view()
    wait_until(lambda: widget.preview_label.text().startswith("Previewing 256 x 480"))
    Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)[..., :3]).save(OUTPUT_PATH)
    viewer.close()


if __name__ == "__main__":
    main()
