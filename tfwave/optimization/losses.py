"""Losses for denoising. Each is computed per image in float32, then averaged."""

from typing import Any

import keras
from keras import ops

from tfwave.array_types import Tensor

# All axes of one image.
SAMPLE_AXES = (1, 2, 3)


class DenoisingLoss(keras.losses.Loss):
    """The base class of the losses.

    Args:
        mean_shift: The weight of a penalty on each channel's mean error, which preserves faint flux.
    """

    def __init__(self, mean_shift: float = 0, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.mean_shift = mean_shift

    def compute_distance(self, error: Tensor) -> Tensor:
        """Return the elementwise penalty for `error`."""
        return error * error

    def call(self, clean: Tensor, denoised: Tensor) -> Tensor:
        error = denoised - clean
        loss = ops.mean(self.compute_distance(error), SAMPLE_AXES)
        if self.mean_shift:
            loss = loss + self.mean_shift * ops.mean(self.compute_distance(ops.mean(error, (1, 2))), -1)
        return loss

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mean_shift": self.mean_shift}


@keras.saving.register_keras_serializable("tfwave")
class MSE(DenoisingLoss):
    """The mean squared error, which both papers use."""


@keras.saving.register_keras_serializable("tfwave")
class Charbonnier(DenoisingLoss):
    """sqrt(error^2 + 1e-6): the absolute error, made smooth at zero."""

    def compute_distance(self, error: Tensor) -> Tensor:
        return ops.sqrt(error * error + 1e-6)


@keras.saving.register_keras_serializable("tfwave")
class PearsonMSE(DenoisingLoss):
    """MSE + `pearson` * (1 - r), where r is the correlation of the result with the clean image."""

    def __init__(self, pearson: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pearson = pearson

    def call(self, clean: Tensor, denoised: Tensor) -> Tensor:
        first, second = (x - ops.mean(x, SAMPLE_AXES, keepdims=True) for x in (clean, denoised))
        # On a constant patch r is undefined; the small constant makes it 1 for a constant output.
        covariance, clean_variance, denoised_variance = (
            ops.mean(product, SAMPLE_AXES) + 1e-6
            for product in (first * second, first * first, second * second)
        )
        return super().call(clean, denoised) + self.pearson * (
            1 - covariance * ops.rsqrt(clean_variance * denoised_variance)
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pearson": self.pearson}


@keras.saving.register_keras_serializable("tfwave")
class LogMSE(DenoisingLoss):
    """log(MSE + 3e-5), which is minus the PSNR up to a factor: weak noise counts as much as strong."""

    def call(self, clean: Tensor, denoised: Tensor) -> Tensor:
        return ops.log(super().call(clean, denoised) + 3e-5)


@keras.saving.register_keras_serializable("tfwave")
class BlindLoss(DenoisingLoss):
    """The logarithm of the MSE, of the error's 16x16 means, which conserve flux, and of a floor.

    The floor grows with the clean image's contrast, so that nearly noise-free images do not dominate the
    gradient.
    """

    def call(self, clean: Tensor, denoised: Tensor) -> Tensor:
        block_means = ops.average_pool(denoised - clean, 16, 16, "same")
        error = super().call(clean, denoised) + 0.5 * ops.mean(block_means * block_means, SAMPLE_AXES)
        return ops.log(
            error + 4e-6 + 1.5e-3 * ops.mean(ops.square(clean[:, 1:] - clean[:, :-1]), SAMPLE_AXES)
        )


LOSSES = {
    "mse": MSE,
    "charbonnier": Charbonnier,
    "pearson-mse": PearsonMSE,
    "log-mse": LogMSE,
    "blind": BlindLoss,
}
