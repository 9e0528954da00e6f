"""The temporary layers that show a preview on top of its source layer."""

from typing import TYPE_CHECKING, Any

import numpy as np
from napari.experimental import link_layers
from napari.layers import Image

from tfwave.napari_plugin.layers import get_display_settings, get_region_translate
from tfwave.napari_plugin.preview import Preview

if TYPE_CHECKING:
    from napari.viewer import ViewerModel

DENOISED_NAME = "tfwave preview"
REMOVED_NAME = "tfwave removed noise"
_MARKER = "tfwave_preview"
_REMOVED_RANGE_IN_SIGMAS = 3


def is_preview_layer(layer: Any) -> bool:
    """Return True if `PreviewLayers` created `layer`."""
    return _MARKER in layer.metadata


class PreviewLayers:
    """Adds, updates and removes the preview layers of `viewer`."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._layers: dict[str, Image] = {}
        self._source: Image | None = None

    @property
    def is_deleted(self) -> bool:
        """Whether the user has deleted the denoised layer."""
        return DENOISED_NAME in self._layers and self._layers[DENOISED_NAME] not in self._viewer.layers

    def show(self, source: Image, preview: Preview, strength: float, show_removed: bool) -> None:
        """Show a preview.

        Args:
            source: The noisy layer.
            preview: The denoised region.
            strength: The blend between the input (0) and the full result (1).
            show_removed: Whether to show the removed noise on top of the denoised pixels.
        """
        if source != self._source:
            self.clear()
            self._source = source
        # An additive or translucent preview would be mixed with the noisy pixels below it.
        settings = get_display_settings(source) | {
            "translate": get_region_translate(source, preview.view),
            "blending": "translucent",
            "opacity": 1,
        }
        if self._update_layer(DENOISED_NAME, preview.get_denoised(strength), settings):
            link_layers([source, self._layers[DENOISED_NAME]], ("colormap", "contrast_limits", "gamma"))
        if show_removed:
            limit = _REMOVED_RANGE_IN_SIGMAS * preview.plane.denoiser.sigma or 1
            settings |= {"rgb": False, "colormap": "gray", "gamma": 1, "contrast_limits": (-limit, limit)}
            self._update_layer(REMOVED_NAME, preview.get_removed(strength), settings)
        else:
            self._remove_layer(REMOVED_NAME)

    def clear(self) -> None:
        """Remove the preview layers from the viewer."""
        for name in list(self._layers):
            self._remove_layer(name)
        self._source = None

    def _update_layer(self, name: str, data: np.ndarray, settings: dict[str, Any]) -> bool:
        """Return True if the layer had to be created."""
        layer = self._layers.get(name)
        if layer is not None and layer in self._viewer.layers:
            layer.data = data
            for attribute in ("translate", "scale", "contrast_limits"):
                if not np.array_equal(getattr(layer, attribute), settings[attribute]):
                    setattr(layer, attribute, settings[attribute])
            return False
        selection = list(self._viewer.layers.selection)
        self._layers[name] = self._viewer.add_image(data, name=name, metadata={_MARKER: True}, **settings)
        self._viewer.layers.selection = selection
        return True

    def _remove_layer(self, name: str) -> None:
        layer = self._layers.pop(name, None)
        if layer is not None and layer in self._viewer.layers:
            self._viewer.layers.remove(layer)
