"""A fast blind image denoiser. Names load on first use, so importing this does not import TensorFlow."""

import lazy_loader

__version__ = "0.3.0.dev0"

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
# Without the subpackages, so that `from tfwave import *` needs no extra.
__all__ = ["Denoiser", "denoise", "estimate_noise", "load_model"]
