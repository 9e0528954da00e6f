"""Channels-last Keras layers. They compute with `keras.ops` alone, so they run on any backend."""

import importlib

from tfwave.layers.dynamic_conv import DynamicConv2D
from tfwave.layers.gated_block import GatedBlock
from tfwave.layers.noise_estimator import NoiseEstimator
from tfwave.layers.residual_dense_block import ResidualDenseBlock
from tfwave.layers.wavelets import DWT, IDWT

__all__ = ["DWT", "IDWT", "DynamicConv2D", "GatedBlock", "NoiseEstimator", "ResidualDenseBlock"]

# Register every other class that a .keras file can contain. It is last because the models import layers.
importlib.import_module("tfwave.models")
