"""The objective that trains a conditioned GWNet together with its noise estimator."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tfwave.array_types import Tensor
from tfwave.models import GWNet
from tfwave.models.network import pad_to_multiple
from tfwave.noise import BatchRandomGenerator
from tfwave.noise.base import Pair
from tfwave.noise.filters import SAMPLE_AXES, blur
from tfwave.safeguards.noise_blocks import sample_noise_blocks
from tfwave.training.objectives import Objective

SIGMA_LOSS_WEIGHT = 0.2
MIN_SIGMA = 0.1 / 255
PROFILE_DROPOUT = 0.02
DRAWING_LOSS_WEIGHT = 0.05
MIN_OUTPUT_GAIN = 1e-3
# One image in this many is trained with a `noise_scale` other than 1.
NOISE_SCALE_STRIDE = 16
NOISE_SCALE_RANGE = (0.25, 4)
# (blur in pixels, the fraction of white noise's power in the band above that blur and below the previous one)
DETAIL_BANDS = ((1.0, 0.8), (2.5, 0.08))


def compute_pixel_weights(noisy: Tensor) -> Tensor:
    """Return N x H x W x 1 weights that keep stars and highlights from dominating the loss.

    They depend on the input alone, so they do not bias the result. A packed Bayer mosaic, which is linear,
    also has its shadows weighted up as a tone curve would.
    """
    peak = ops.max_pool(ops.max(noisy, -1, keepdims=True), 5, 1, "same")
    roughness = ops.mean(ops.minimum(ops.abs(noisy[:, 1:] - noisy[:, :-1]), 3.0), SAMPLE_AXES, keepdims=True)
    weights = ops.power(ops.maximum(peak / (1 + 6 * roughness), 1.0), -0.7)
    if noisy.shape[-1] == 4:
        level = ops.average_pool(ops.mean(noisy, -1, keepdims=True), 5, 1, "same")
        weights = weights * ops.rsqrt(5 * ops.clip(level, 0.0, 1.0) + 0.1)
    return weights


def compute_scaled_target(noisy: Tensor, clean: Tensor, sigma: Tensor, noise_scale: Tensor) -> Tensor:
    """Return the target if the noise had the deviation `noise_scale * sigma` (each N x 1 x 1 x 1).

    Below 1 the rest of the noise stays. Above 1, detail is Wiener-filtered as if it held the excess.
    """
    excess = noise_scale * noise_scale - 1
    target, finer = clean + ops.relu(-excess) * (noisy - clean), clean
    for size, power_fraction in DETAIL_BANDS:
        coarser = blur(clean, size * ops.ones_like(sigma))
        detail, noise_power = finer - coarser, ops.relu(excess) * sigma * sigma * power_fraction
        detail_power = blur(ops.mean(detail * detail, -1, keepdims=True), 2 * ops.ones_like(sigma))
        target, finer = target - detail * noise_power / (noise_power + detail_power + 1e-12), coarser
    return target


def detect_clean_drawings(noisy: Tensor, clean: Tensor) -> Tensor:
    """Return N booleans: whether an image has no noise but rounding, and most of it is exactly flat."""
    flat_fraction = ops.mean(ops.cast(ops.equal(clean[:, 1:], clean[:, :-1]), "float32"), SAMPLE_AXES)
    return ops.logical_and(flat_fraction > 0.6, ops.max(ops.abs(noisy - clean), SAMPLE_AXES) < 0.6 / 255)


class BlindObjective(Objective):
    """Trains the denoised image, the estimated sigma, and the response to `noise_scale`.

    A clean drawing also drives the network's output gain to zero, as its error is below the loss's floor.

    Args:
        network: A conditioned GWNet.
        loss_function: Compares the weighted target with the weighted output.
        make_pair: Computes `(noisy, clean)` from `(patches, seeds)` inside the training step.
    """

    def __init__(
        self,
        network: GWNet,
        loss_function: keras.Loss,
        make_pair: Callable[[Tensor, Tensor], Any] | None = None,
    ) -> None:
        super().__init__(network, loss_function)
        self.make_pair, self.sigma_loss = make_pair, keras.losses.Huber(0.1, dtype="float32")
        # Muon's defaults go by a kernel's shape, which misjudges the gray and Bayer networks' outer layers.
        for variable in network.trainable_variables:
            if len(variable.shape) == 4:
                variable.adam_scale = 0.02 if variable is network.tail.kernel else None
        for variable in network.estimator.trainable_variables:
            if len(variable.shape) < 4:
                variable.adam_scale = 0.1
        # These start near zero and must reach about 1, even in a short run at a low rate.
        network.output_gain.kernel.adam_scale, network.estimator.scale_shift.kernel.adam_scale = 0.4, 3.0
        self.build()

    def call(self, batch: Pair, training: bool | None = None) -> tuple[Tensor, ...]:
        noisy, clean = batch if self.make_pair is None else self.make_pair(*batch)
        network, center = self.network, self.network.get_center_frame(noisy)
        # Seeded by the batch, so that a resumed run repeats the draws.
        seed = ops.cast(ops.mean(ops.abs(ops.sin(1e3 * noisy[:, :2, :8])), (0, 2, 3)) * 2**24, "int32")
        rng, weights = BatchRandomGenerator(seed, noisy.shape[0]), compute_pixel_weights(center)

        blocks = sample_noise_blocks(ops, noisy)
        is_valid = rng.uniform(shape=tuple(blocks.shape[:2])) < rng.uniform(0.3, 2.5)[:, 0, 0]
        is_valid = ops.logical_or(is_valid, ops.equal(ops.arange(blocks.shape[1]), 0))
        indices, offset = ops.arange(rng.count), rng.integers(NOISE_SCALE_STRIDE, ())
        is_scaled = ops.equal(indices % NOISE_SCALE_STRIDE, offset)[:, None, None, None]
        noise_scale = ops.where(is_scaled, rng.log_uniform(*NOISE_SCALE_RANGE), 1.0)
        profile = network.estimator(blocks, valid=is_valid, noise_scale=noise_scale[:, 0, 0, 0])
        sigma = profile[:, :1, None, None] / noise_scale

        # The scaled target is costly, so it is computed only for the images that use it.
        selected = ops.minimum(indices[::NOISE_SCALE_STRIDE] + offset, rng.count - 1)
        arguments = (center, clean, ops.stop_gradient(sigma), noise_scale)
        scaled = compute_scaled_target(*(ops.take(x, selected, 0) for x in arguments))
        target = ops.where(is_scaled, ops.take(scaled, indices // NOISE_SCALE_STRIDE, 0), clean)

        log_gain = ops.log(network.output_gain(profile[:, 1:])[:, 0] + MIN_OUTPUT_GAIN)
        drawing_loss = ops.where(detect_clean_drawings(center, clean), log_gain, 0.0)

        # Sigma is trained by its own term alone. Dropout keeps the network able to judge noise locally.
        profile = ops.concatenate([ops.stop_gradient(profile[:, :1]), profile[:, 1:]], -1)
        is_dropped = ops.logical_and(rng.bernoulli(PROFILE_DROPOUT), ops.logical_not(is_scaled))
        padded = pad_to_multiple(noisy, network.size_multiple)
        noise = network.predict_noise(padded, ops.where(is_dropped[:, 0, 0], 0.0, profile))
        denoised = center - noise[:, : noisy.shape[1], : noisy.shape[2]]

        # Noise-free regions, such as masks, do not dilute the true sigma.
        power = ops.average_pool(ops.mean(ops.square((center - clean) * weights), -1, keepdims=True), 8, 8)
        noisy_fraction = ops.mean(ops.cast(power > 0, "float32"), SAMPLE_AXES)
        variance = ops.mean(power, SAMPLE_AXES) / ops.maximum(noisy_fraction, 1e-3) + MIN_SIGMA**2
        log_sigmas = ops.log(variance)[:, None] / 2, ops.log(sigma[:, 0, 0])
        return target * weights, denoised * weights, *log_sigmas, drawing_loss

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        target, denoised, true_log_sigma, log_sigma, drawing_loss = y_pred
        return (
            self.loss_function(target, denoised)
            + SIGMA_LOSS_WEIGHT * self.sigma_loss(true_log_sigma, log_sigma)
            + DRAWING_LOSS_WEIGHT * ops.mean(drawing_loss)
        )
