"""The base classes of the noise layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
from keras import ops

from tfwave.array_types import Tensor
from tfwave.errors import InputError
from tfwave.noise.arguments import validate_number
from tfwave.noise.filters import select_per_image, to_luma
from tfwave.noise.random import BatchRandomGenerator

Pair = tuple[Tensor, Tensor]
register = keras.saving.register_keras_serializable("tfwave.noise")


class Degradation(keras.layers.Layer):
    """Transforms a clean batch into a training pair, in float32 regardless of the global dtype policy.

    `layer(clean)` returns the noisy batch. `layer.pair(clean)` returns `(noisy, clean)`, because some layers
    also change the target. An argument of type `Range` is a number, or `(low, high)` to sample per image.

    Args:
        chance: The fraction of images that the layer is applied to.
        gray: The fraction of color images that become three equal channels, including their noise.
        seed: Makes the sequence of calls reproducible. A call may also pass its own seed.

    Raises:
        InputError: If an argument is out of range.
    """

    def __init__(self, *, chance: float = 1, gray: float = 0, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.chance = validate_number("chance", chance, 0, 1)
        self.gray = validate_number("gray", gray, 0, 1)
        self.seed = seed
        self.seeds = keras.random.SeedGenerator(seed)
        self.built = True

    def call(self, clean: Tensor, seed: Tensor = None) -> Tensor:
        return self.pair(clean, seed)[0]

    def compute_output_shape(self, clean_shape: tuple[int, ...]) -> tuple[int, ...]:
        return clean_shape

    def pair(self, clean: Tensor, seed: Tensor = None) -> Pair:
        """Apply the layer.

        Args:
            clean: Floats of static shape N x H x W x (1 or 3), nominally 0..1.
            seed: An integer, or a tensor of two. Defaults to the layer's own sequence.

        Returns:
            `(noisy, clean)`, both float32.

        Raises:
            InputError: If `clean` has another shape or dtype.
        """
        clean = ops.convert_to_tensor(clean)
        shape, dtype = tuple(clean.shape), keras.backend.standardize_dtype(clean.dtype)
        if len(shape) != 4 or None in shape or shape[-1] not in (1, 3):
            raise InputError(
                f"noise requires a batch of known size, N x H x W x (1 or 3), not {shape}; "
                "in tf.data, batch with drop_remainder=True"
            )
        if "float" not in dtype:
            raise InputError(f"noise requires floats, nominally 0..1, not {dtype}")
        clean = ops.cast(clean, "float32")
        return self.step(clean, clean, BatchRandomGenerator(self.seeds if seed is None else seed, shape[0]))

    def step(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        """Return the result of `degrade`, with `chance` and `gray` applied."""
        pair = (noisy, clean)
        gray = rng.bernoulli(self.gray) if self.gray and clean.shape[-1] == 3 else None
        if gray is not None:
            pair = map_pair(lambda images: select_per_image(gray, to_luma(images), images), *pair)
        scene, pair = pair[1], self.degrade(*pair, rng)
        if gray is not None:
            # Use one channel: the luma would reduce the variance of independent noise.
            select_green = partial(_select_green, gray)
            pair = (select_green(pair[0]), scene) if pair[1] is scene else map_pair(select_green, *pair)
        if self.chance < 1:
            is_selected = rng.bernoulli(self.chance)
            changed = select_per_image(is_selected, pair[0], noisy)
            if pair[0] is pair[1] and noisy is clean:
                return changed, changed
            return changed, clean if pair[1] is clean else select_per_image(is_selected, pair[1], clean)
        return pair

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        """Return the new `(noisy, clean)` for every image of the batch. Subclasses implement this."""
        raise NotImplementedError

    def contains_layer(self, kind: type) -> bool:
        """Return True if this layer, or any nested one, is an instance of `kind`."""
        return isinstance(self, kind)


class Noise(Degradation):
    """A layer that changes only the noisy image."""

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        return self.corrupt(noisy, rng), clean

    def corrupt(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        """Return `images` with noise from `rng`. Subclasses implement this."""
        raise NotImplementedError


class Scene(Degradation):
    """A layer that changes or replaces the clean image. It must precede any `Noise`."""

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        scene = self.draw(clean, rng)
        return scene, scene

    def draw(self, images: Tensor, rng: BatchRandomGenerator) -> Tensor:
        """Return the new clean images, made from `images` and `rng`. Subclasses implement this."""
        raise NotImplementedError


def _select_green(gray: Tensor, images: Tensor) -> Tensor:
    return select_per_image(gray, images[..., 1:2], images)


def map_pair(transform: Callable[[Tensor], Tensor], noisy: Tensor, clean: Tensor) -> Pair:
    """Return `transform` of both images, computed only once if `noisy` is `clean`."""
    changed = transform(noisy)
    return changed, changed if clean is noisy else transform(clean)
