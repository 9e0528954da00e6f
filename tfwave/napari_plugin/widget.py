"""The dock widget: controls, a live preview of the visible region, and a cancellable run."""

from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from napari.layers import Image
from napari.qt import get_qapp
from napari.viewer import ViewerModel
from qtpy import QtWidgets
from qtpy.QtCore import Qt, QTimer
from superqt import QLabeledDoubleSlider

from tfwave import presets
from tfwave.errors import InputError
from tfwave.inference.settings import NOISE_SCALE_RANGE
from tfwave.napari_plugin import layers
from tfwave.napari_plugin.preview import Preview, PreviewScheduler, PreviewSource, select_area
from tfwave.napari_plugin.preview_layers import PreviewLayers, is_preview_layer
from tfwave.napari_plugin.tasks import DenoiseTask

# napari has no event for a change of the visible region, so the widget compares it at this interval.
_POLL_INTERVAL_MS = 25
# The interval while the preview is being computed.
_BUSY_POLL_INTERVAL_MS = 5


@dataclass(frozen=True)
class _Run:
    """A run in progress."""

    layer: Image
    axes: str
    settings: dict[str, Any]
    task: DenoiseTask
    future: Future[list[Any]]


class DenoiseWidget(QtWidgets.QWidget):
    """Denoises an image layer of `napari_viewer`, which napari passes when it opens the widget."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._executor = ThreadPoolExecutor(1, "tfwave-napari")
        self._preview_layers = PreviewLayers(napari_viewer)
        self._choices: list[Image] = []
        self._scheduler = PreviewScheduler()
        self._preview: Preview | None = None
        self._watched_layer: Image | None = None
        self._data_key = object()
        self._data: Any = None
        self._run: _Run | None = None
        self._create_controls()

        self.layer_box.activated.connect(self._reset_axes)
        self.browse_button.clicked.connect(self._browse_model)
        self.preview_box.toggled.connect(self._reset_preview)
        self.removed_box.toggled.connect(self._show_preview)
        self.strength_slider.valueChanged.connect(self._show_preview)
        self.noise_scale_slider.valueChanged.connect(self._poll)
        self.run_button.clicked.connect(self._toggle_run)
        get_qapp().aboutToQuit.connect(self._cancel_run)
        self._timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._poll)
        self._timer.start()
        self._update_layer_choices()

    @property
    def preview(self) -> Preview | None:
        """The preview that is displayed, if any."""
        return self._preview

    def hideEvent(self, event: Any) -> None:  # noqa: N802
        """Remove the preview layers when the dock is closed or hidden."""
        self._reset_preview()
        super().hideEvent(event)

    def _create_controls(self) -> None:
        self.layer_box, self.model_box = QtWidgets.QComboBox(), QtWidgets.QComboBox()
        self.model_box.addItems(list(presets.PRESETS))
        self.model_box.setCurrentText(presets.DEFAULT)
        self.browse_button = QtWidgets.QPushButton("File...")
        self.browse_button.setToolTip("Open a model that you trained")
        self.axes_edit = QtWidgets.QLineEdit()
        self.axes_edit.setToolTip(
            "One letter per axis: T time, Z depth, C channel, Y, X, and S for RGB samples"
        )
        self.neighbors_box = QtWidgets.QComboBox()
        self.neighbors_box.setToolTip("The axis along which adjacent planes are used")
        self.neighbors_box.addItems(["auto", "T", "Z", "none"])
        self.strength_slider = _create_slider(0, 1, "Blend from the input (0) to the full result (1)")
        self.noise_scale_slider = _create_slider(*NOISE_SCALE_RANGE, "Multiply sigma: above 1 removes more")
        self.float_box = QtWidgets.QCheckBox("float32 result")
        self.float_box.setToolTip("Rounding to integers loses precision in dim data. RGB keeps its type.")
        self.float_box.setChecked(True)
        self.preview_box = QtWidgets.QCheckBox("Preview the visible region")
        self.preview_box.setChecked(True)
        self.removed_box = QtWidgets.QCheckBox("Show the removed noise")
        self.sigma_label, self.preview_label, self.run_label = (
            QtWidgets.QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText) for _ in range(3)
        )
        self.run_button = QtWidgets.QPushButton("Run")
        self.progress_bar = QtWidgets.QProgressBar()
        self.progress_bar.hide()
        for box in (self.layer_box, self.model_box):  # A long name must not widen the dock.
            box.setSizeAdjustPolicy(box.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
            box.setMinimumContentsLength(10)

        model_row = QtWidgets.QHBoxLayout()
        model_row.addWidget(self.model_box, 1)
        model_row.addWidget(self.browse_button)
        form = QtWidgets.QFormLayout(self)
        form.addRow("Layer", self.layer_box)
        form.addRow("Axes", self.axes_edit)
        form.addRow("Neighbors", self.neighbors_box)
        form.addRow("Model", model_row)
        form.addRow("Strength", self.strength_slider)
        form.addRow("Noise scale", self.noise_scale_slider)
        form.addRow("Noise sigma", self.sigma_label)
        for widget in (
            *(self.float_box, self.preview_box, self.removed_box, self.preview_label),
            *(self.run_button, self.progress_bar, self.run_label),
        ):
            form.addRow(widget)

    def _get_layer(self) -> Image | None:
        index = self.layer_box.currentIndex()
        return self._choices[index] if index >= 0 else None

    def _get_axes(self) -> str:
        return self.axes_edit.text().strip().upper()

    def _get_settings(self, layer: Image) -> dict[str, Any]:
        return {
            "model": self.model_box.currentText(),
            "noise_scale": self.noise_scale_slider.value(),
            "neighbors": self.neighbors_box.currentText(),
            "dtype": "float32" if self.float_box.isChecked() and not layer.rgb else None,
        }

    def _browse_model(self) -> None:
        path, _ = QtWidgets.QFileDialog.getOpenFileName(self, "Open a model", filter="Keras models (*.keras)")
        if path:
            self.model_box.addItem(path)
            self.model_box.setCurrentText(path)

    def _poll(self) -> None:
        if self._run is not None:
            self._poll_run(self._run)
        if not self.isVisible():
            return
        self._update_layer_choices()
        if self._preview_layers.is_deleted:
            self.preview_box.setChecked(False)
        if self.preview_box.isChecked() and self._run is None:
            self._poll_preview()
        interval = _BUSY_POLL_INTERVAL_MS if self._scheduler.is_busy else _POLL_INTERVAL_MS
        if interval != self._timer.interval():
            self._timer.setInterval(interval)

    def _update_layer_choices(self) -> None:
        choices = [
            item for item in self._viewer.layers if isinstance(item, Image) and not is_preview_layer(item)
        ]
        names = [self.layer_box.itemText(index) for index in range(self.layer_box.count())]
        if choices != self._choices or names != [layer.name for layer in choices]:
            previous, self._choices = self._get_layer(), choices
            self.layer_box.clear()
            self.layer_box.addItems([layer.name for layer in choices])
            for layer in (self._viewer.layers.selection.active, previous):
                if layer in choices:
                    self.layer_box.setCurrentIndex(choices.index(layer))
            if self._get_layer() != previous:
                self._reset_axes()
        self.run_button.setEnabled(bool(choices) or self._run is not None)

    def _reset_axes(self) -> None:
        layer = self._get_layer()
        self.axes_edit.setText(
            "" if layer is None else layers.infer_axes(layer, self._viewer.dims.axis_labels)
        )
        self._reset_preview()

    def _reset_preview(self, *, message: str = "") -> None:
        self._scheduler.reset()
        self._watch_layer(None)
        self._hide_preview(message)

    def _hide_preview(self, message: str) -> None:
        self._preview = None
        self._preview_layers.clear()
        self.sigma_label.clear()
        self.preview_label.setText(message)

    def _watch_layer(self, layer: Image | None) -> None:
        if self._watched_layer is not None:
            self._watched_layer.events.data.disconnect(self._reload_data)
        if layer is not None:
            layer.events.data.connect(self._reload_data)
        self._watched_layer = layer
        self._reload_data()

    def _reload_data(self) -> None:
        self._data = None if self._watched_layer is None else layers.get_levels(self._watched_layer)[0]
        self._data_key = object()

    def _poll_preview(self) -> None:
        if (layer := self._get_layer()) is None:
            self._reset_preview(message="Open an image to begin.")
            return
        if layer is not self._watched_layer:
            self._watch_layer(layer)
        axes = self._get_axes()
        try:
            view = layers.get_visible_region(layer, self._viewer.dims, axes)
        except InputError as error:
            self._reset_preview(message=f"No preview: {error}")
            return
        area = select_area(self._data.shape, axes, view)
        source = PreviewSource(self._data, self._data_key, axes, area, self._get_settings(layer))
        try:
            preview = self._scheduler.update(source, view)
        except Exception as error:  # A model or a lazy array may raise any type.
            self._hide_preview(f"No preview: {error}")
            return
        if preview:
            self._preview = preview
            self._show_preview()
        preview = self._preview
        if preview and preview.is_complete and (preview.plane.source, preview.view) == (source, view):
            height, width = (part.stop - part.start for part in preview.plane.get_region(view))
            caveat = (
                "" if source.is_entire_plane else " The noise is measured near the view, so Run may differ."
            )
            self.preview_label.setText(f"Previewing {width} x {height} pixels.{caveat}")
        elif self._scheduler.is_busy:
            self.preview_label.setText("Updating the preview...")

    def _show_preview(self) -> None:
        layer, preview = self._watched_layer, self._preview
        if layer is not None and preview is not None:
            self._preview_layers.show(
                layer, preview, self.strength_slider.value(), self.removed_box.isChecked()
            )
            self.sigma_label.setText(f"{preview.plane.denoiser.sigma:.4g}")

    def _toggle_run(self) -> None:
        if self._run is not None:
            self._cancel_run()
        elif (layer := self._get_layer()) is not None:
            axes, settings = (
                self._get_axes(),
                self._get_settings(layer) | {"strength": self.strength_slider.value()},
            )
            self._scheduler.reset()
            task = DenoiseTask(layers.get_levels(layer), axes, settings)
            self._set_run(_Run(layer, axes, settings, task, self._executor.submit(task.run)), "")

    def _cancel_run(self) -> None:
        if self._run is not None:
            self._run.task.cancel()

    def _set_run(self, run: _Run | None, message: str) -> None:
        self._run = run
        self.run_button.setText("Cancel" if run else "Run")
        self.progress_bar.setValue(0)
        self.progress_bar.setVisible(run is not None)
        self.run_label.setText(message)

    def _poll_run(self, run: _Run) -> None:
        self.progress_bar.setValue(int(100 * run.task.finished_fraction))
        if not run.future.done():
            return
        if error := run.future.exception():
            self._set_run(None, "Canceled." if isinstance(error, CancelledError) else f"Failed: {error}")
            return
        self._set_run(None, "")
        self.preview_box.setChecked(False)
        levels, source = run.future.result(), run.layer
        result = self._viewer.add_image(
            levels if source.multiscale else levels[0],
            name=f"{source.name} denoised",
            multiscale=source.multiscale,
            metadata=source.metadata | {"axes": run.axes, "tfwave": run.settings},
            **layers.get_display_settings(source),
        )
        if source.blending == "additive":  # The noisy pixels would be added to the result.
            source.visible = False
        self.run_label.setText(f"Added {result.name}.")


def _create_slider(minimum: float, maximum: float, tooltip: str) -> QLabeledDoubleSlider:
    slider = QLabeledDoubleSlider(Qt.Orientation.Horizontal)
    slider.setRange(minimum, maximum)
    slider.setSingleStep(0.05)  # type: ignore[arg-type]
    slider.setValue(1)
    slider.setToolTip(tooltip)
    return slider
