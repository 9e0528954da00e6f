"""The latency of the napari preview, in a real window. It runs in its own process, under Xvfb if needed."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tools import Measurement, create_stack, scale_size
from tfwave.tiling import NetworkKind

VIEW_SIZE = 1024
# The plane is larger than the view, so that every tile has its full halo and the view can move.
PLANE_SHAPE = (1280, 2304)
ROUND_COUNT = 3
TIMEOUT = 120


def time_preview(scale: float) -> Measurement:
    """Time each kind of change, to the denoised center of the view and to the complete view."""
    has_display = sys.platform != "linux" or os.environ.get("DISPLAY") or not shutil.which("xvfb-run")
    wrapper = [] if has_display else ["xvfb-run", "--auto-servernum"]
    output = subprocess.run(
        [*wrapper, sys.executable, "-m", "benchmarks.preview", str(scale)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"NAPARI_CONFIG": ""},
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    ).stdout
    rows = json.loads(output.splitlines()[-1])
    columns = [f"Change, median of {ROUND_COUNT}", "Center, s", "Complete view, s", "Complete view, CPU s"]
    return Measurement(columns, rows, kinds=(NetworkKind.GRAY, NetworkKind.STACK))


class PreviewTimer:
    """Opens napari with the plugin, on a stack whose size is multiplied by `scale`."""

    def __init__(self, scale: float) -> None:
        import napari
        from qtpy.QtWidgets import QApplication

        from tfwave.napari_plugin import layers
        from tfwave.napari_plugin.widget import DenoiseWidget

        self.process_events = QApplication.processEvents
        self.view_size = layers.MAX_PREVIEW_SIZE = scale_size(VIEW_SIZE, VIEW_SIZE, scale)[0]
        self.viewer = napari.Viewer()
        self.viewer.add_image(create_stack(5 + ROUND_COUNT, *scale_size(*PLANE_SHAPE, scale)))
        self.widget = DenoiseWidget(self.viewer)
        self.viewer.window.add_dock_widget(self.widget)
        self.process_events()
        self.viewer.reset_view()
        self.viewer.dims.set_current_step(0, 2)
        self.wait_until(self.is_complete)

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Process Qt events until `condition` returns True."""
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the preview's status is still {self.widget.preview_label.text()!r}")
            self.process_events()
            time.sleep(0.002)

    def is_complete(self) -> bool:
        """Return True if the entire view is denoised."""
        return self.widget.preview_label.text().startswith(f"Previewing {self.view_size} x {self.view_size}")

    def set_view(self, column: int) -> None:
        """Move the camera so that the preview is centered on `column`, at a zoom that shows all of it."""
        camera = self.viewer.scene.camera
        camera.zoom = min(self.viewer.canvas.size) / (self.view_size + 8)
        camera.center = (*camera.center[:2], column)

    def time_change(self, change: Callable[[], Any], is_interrupting: bool = False) -> list[float]:
        """Return the seconds to the first and the last repaint after `change`, and the CPU seconds."""
        slider = self.widget.noise_scale_slider

        def get_state() -> tuple[object, ...]:
            preview = self.widget.preview
            assert preview
            return preview.plane.source, preview.view, self.widget.strength_slider.value()

        def is_updated() -> bool:
            preview = self.widget.preview
            assert preview
            return get_state() != state and preview.plane.source.settings["noise_scale"] == slider.value()

        state = get_state()
        if is_interrupting:  # Once the center is shown, the largest tiles have just started.
            slider.setValue(slider.value() + 0.05)
            self.wait_until(is_updated)
        start, cpu_start = time.perf_counter(), time.process_time()
        change()
        times = []
        for condition in (is_updated, self.is_complete):
            self.wait_until(condition)
            self.process_events()  # Repaints the canvas.
            times.append(time.perf_counter() - start)
        return [*times, time.process_time() - cpu_start]


def measure_changes(scale: float) -> list[list[object]]:
    """Return the rows of `time_preview`."""
    timer = PreviewTimer(scale)
    widget, dims, size = timer.widget, timer.viewer.dims, timer.view_size
    samples: dict[str, list[list[float]]] = {}

    def record(name: str, change: Callable[[], Any], is_interrupting: bool = False) -> None:
        samples.setdefault(name, []).append(timer.time_change(change, is_interrupting))

    def change_noise_scale() -> None:
        widget.noise_scale_slider.setValue(widget.noise_scale_slider.value() + 0.1)

    def change_model() -> None:
        widget.model_box.setCurrentText("gwnet-gray")

    first, second = size * 5 // 8, size * 13 // 8
    timer.time_change(change_model)  # Compiles the network.
    timer.time_change(lambda: timer.set_view(first))
    for _ in range(ROUND_COUNT):
        timer.time_change(lambda: widget.model_box.setCurrentText("gwnet-fast"))
        record("Strength", lambda: widget.strength_slider.setValue(widget.strength_slider.value() - 0.1))
        record("Noise scale", change_noise_scale)
        record("Noise scale, during an update", change_noise_scale, is_interrupting=True)
        record("Next plane", lambda: dims.set_current_step(0, dims.current_step[0] + 1))
        record("Pan by an eighth of the view", lambda: timer.set_view(first + size // 8))
        record("Pan to a new region", lambda: timer.set_view(second))
        record("Pan back", lambda: timer.set_view(first))
        record("Model, to `gwnet-gray` (already compiled)", change_model)
    timer.viewer.close()
    return [[name, *np.median(times, 0).tolist()] for name, times in samples.items()]


if __name__ == "__main__":
    print(json.dumps(measure_changes(float(sys.argv[1]))))
