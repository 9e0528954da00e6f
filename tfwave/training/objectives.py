"""Training objectives: models that wrap a network and map a batch to `(target, denoised)`."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tfwave.array_types import Tensor
from tfwave.data.batch_loader import normalize_patches
from tfwave.data.neighbors import create_neighbor_sampler, reverse_time_randomly, split_interleaved_frames
from tfwave.noise import BatchRandomGenerator
from tfwave.noise.base import Pair
from tfwave.noise.filters import SAMPLE_AXES


class Objective(keras.Model):
    """The base class. `call` returns `(target, denoised)`, so no backend needs a custom training step.

    Args:
        network: The network to train.
        loss_function: Applied to the output of `call`.
    """

    def __init__(self, network: keras.Model, loss_function: keras.Loss) -> None:
        super().__init__(dtype="float32")
        self.network = network
        self.loss_function = loss_function

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        return self.loss_function(*y_pred)

    def build(self, batch_shape: Any = None) -> None:
        """Do nothing: the networks are already built."""


class Supervised(Objective):
    """Trains on `(noisy, clean)` batches.

    Args:
        network: The network to train.
        loss_function: Compares the target with the network's output.
        make_pair: Computes that pair from `(patches, seeds)` inside the training step, on the accelerator.
        teacher: A network to distill from. It is used only on images where its error is below the student's.
        teacher_weight: The interpolation weight of the teacher's output in the target.
    """

    def __init__(
        self,
        network: keras.Model,
        loss_function: keras.Loss,
        make_pair: Callable[[Tensor, Tensor], Any] | None = None,
        teacher: keras.Model | None = None,
        teacher_weight: float = 0.5,
    ) -> None:
        super().__init__(network, loss_function)
        self.make_pair, self.teacher, self.teacher_weight = make_pair, teacher, teacher_weight
        if teacher is not None:
            teacher.trainable = False
        self.build()

    def call(self, batch: Pair, training: bool | None = None) -> Pair:
        noisy, clean = batch if self.make_pair is None else self.make_pair(*batch)
        denoised = self.network(noisy, training=training)
        if self.teacher is None:
            return clean, denoised
        teacher_output = self.teacher(noisy, training=False)
        teacher_error, student_error = (
            ops.mean(ops.square(x - clean), SAMPLE_AXES, keepdims=True) for x in (teacher_output, denoised)
        )
        target = ops.where(
            teacher_error < student_error, clean + self.teacher_weight * (teacher_output - clean), clean
        )
        return ops.stop_gradient(target), denoised


class Neighbor2Neighbor(Objective):
    """Trains on `(patches, seeds)` of noisy images only, by predicting pixels from their neighbors.

    Neighbors also differ in the clean image, which would train the network to blur. The paper's regularizer
    estimates that difference from the denoised full patch. Under a squared error, its weight gamma is
    equivalent to shifting the target by gamma / (1 + gamma) of the difference.
    """

    GAMMA = 2

    def __init__(self, network: keras.Model, loss_function: keras.Loss) -> None:
        super().__init__(network, loss_function)
        self.build()

    def call(self, batch: Pair, training: bool | None = None) -> Pair:
        patches, seeds = batch
        (noisy,) = normalize_patches(patches)
        split = create_neighbor_sampler(noisy.shape, BatchRandomGenerator(seeds[0], noisy.shape[0]))
        first, second = split(noisy)
        clean_first, clean_second = split(ops.stop_gradient(self.network(noisy, training=False)))
        target = second + self.GAMMA / (1 + self.GAMMA) * (clean_first - clean_second)
        return target, self.network(first, training=training)


class FramePrediction(Neighbor2Neighbor):
    """Trains a multi-frame network on `(patches, seeds)` of a noisy stack, by predicting a frame from others.

    The input is every second frame, so it has a center frame as at inference, and the target is the next
    frame. The scene also changes between the two, which would train the network to blur in time. So the
    target is shifted by the change between their denoised versions: by Neighbor2Neighbor's fraction where the
    change may be residual noise, and in full where it is too large for that.
    """

    POOL_SIZE = 5
    # The change that is half trusted, in standard deviations of the pooled noise.
    CHANGE_THRESHOLD = 1.5

    def call(self, batch: Pair, training: bool | None = None) -> Pair:
        patches, seeds = batch
        (window,) = normalize_patches(patches)
        window = reverse_time_randomly(window, BatchRandomGenerator(seeds[0], window.shape[0]))
        inputs, target = split_interleaved_frames(window)
        count, first = inputs.shape[-1], inputs.shape[-1] // 2
        current, following = (
            self.network(window[..., start : start + count], training=False) for start in (first, first + 1)
        )
        change = ops.stop_gradient(current - following)
        variance = ops.mean(ops.square(inputs[..., first, None] - target), SAMPLE_AXES, keepdims=True)
        power = ops.square(ops.average_pool(change, self.POOL_SIZE, 1, "same"))
        threshold = variance * (self.CHANGE_THRESHOLD / self.POOL_SIZE) ** 2 + 1e-20
        fraction = 1 - threshold / (threshold + power) / (1 + self.GAMMA)
        return target + fraction * change, self.network(inputs, training=training)
