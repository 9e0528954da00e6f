"""Noise models and synthetic scenes as Keras layers, for tf.data or the training step, on any backend.

Unless stated otherwise, sigmas are on the 0-255 scale. Every layer also takes the arguments of `Degradation`.

```python
noisy = Gaussian(sigma=25)(clean)
noisy, clean = Chain([Stars(), PoissonGaussian(peak=200)]).pair(clean, seed=0)
```
"""

from tfwave.noise.base import Degradation, Noise, Scene
from tfwave.noise.blind_mixtures import blind, blind_bayer, blind_stack
from tfwave.noise.camera_pipeline import CameraPipeline, ChromaBlotches
from tfwave.noise.composite import Chain, Mixture
from tfwave.noise.correlated import Camera, Grain
from tfwave.noise.detectors import Digitize, Photomultiplier, PseudoColor, ReadoutDefects
from tfwave.noise.factory import create_noise_layer
from tfwave.noise.graphics import Blocks, Labels, Print
from tfwave.noise.jpeg import JPEG
from tfwave.noise.mixtures import general, wide
from tfwave.noise.optics import Blur, Linearize, Wings
from tfwave.noise.postprocessing import ModulateNoise, Posterize, RaiseContrast, Screenshot
from tfwave.noise.random import BatchRandomGenerator
from tfwave.noise.scenes import Fluorescence, Recolor, Sharpen, Soften, Stars, Stripes
from tfwave.noise.sensor import Banding, Gaussian, HotPixels, PoissonGaussian, Quantize, SaltAndPepper
from tfwave.noise.textures import Clutter, RandomTexture, SelectDetail, Splice
from tfwave.noise.transforms import Enlarge, FlatMask

__all__ = [
    "JPEG",
    "Banding",
    "BatchRandomGenerator",
    "Blocks",
    "Blur",
    "Camera",
    "CameraPipeline",
    "Chain",
    "ChromaBlotches",
    "Clutter",
    "Degradation",
    "Digitize",
    "Enlarge",
    "FlatMask",
    "Fluorescence",
    "Gaussian",
    "Grain",
    "HotPixels",
    "Labels",
    "Linearize",
    "Mixture",
    "ModulateNoise",
    "Noise",
    "Photomultiplier",
    "PoissonGaussian",
    "Posterize",
    "Print",
    "PseudoColor",
    "Quantize",
    "RaiseContrast",
    "RandomTexture",
    "ReadoutDefects",
    "Recolor",
    "SaltAndPepper",
    "Scene",
    "Screenshot",
    "SelectDetail",
    "Sharpen",
    "Soften",
    "Splice",
    "Stars",
    "Stripes",
    "Wings",
    "blind",
    "blind_bayer",
    "blind_stack",
    "create_noise_layer",
    "general",
    "wide",
]
