"""Image quality metrics. Images are height x width, or height x width x channels, in 0..1."""

from tfwave.metrics.features import fsim
from tfwave.metrics.perceptual import LPIPS, InceptionLogits, inception_score
from tfwave.metrics.pixels import psnr
from tfwave.metrics.structure import ssim

__all__ = ["LPIPS", "InceptionLogits", "fsim", "inception_score", "psnr", "ssim"]
