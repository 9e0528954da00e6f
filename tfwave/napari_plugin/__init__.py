"""The napari plugin. napari finds it through `napari.yaml`, and imports `widget` when it is opened."""
