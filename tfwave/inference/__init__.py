"""Denoising arrays: frames, tiles, and the engines that run networks on them."""

from tfwave.inference.denoiser import Denoiser, denoise, estimate_noise
from tfwave.inference.engine import Engine
from tfwave.inference.frame_batch import DenoiseResult
from tfwave.inference.local import get_local_engine
from tfwave.inference.settings import Settings

__all__ = ["DenoiseResult", "Denoiser", "Engine", "Settings", "denoise", "estimate_noise", "get_local_engine"]
