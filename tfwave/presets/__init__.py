"""The trained networks that ship with tfwave, and the resolution of `model` arguments. Imports no Keras."""

from tfwave.presets.catalog import DEFAULT, FAMILIES, PRESETS, Preset, find_preset
from tfwave.presets.model_source import ModelLike, ModelSource
from tfwave.tiling import NetworkKind

__all__ = [
    "DEFAULT",
    "FAMILIES",
    "PRESETS",
    "ModelLike",
    "ModelSource",
    "NetworkKind",
    "Preset",
    "find_preset",
]
