"""Layers composed of other layers."""

import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from tfwave.array_types import Tensor
from tfwave.errors import InputError
from tfwave.noise.arguments import validate_number
from tfwave.noise.base import Degradation, Noise, Pair, Scene, map_pair, register
from tfwave.noise.random import BatchRandomGenerator


class Composite(Degradation):
    """The base class of layers that contain the noise layers `parts`."""

    def __init__(self, parts: Sequence[Degradation], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not parts or not all(isinstance(part, Degradation) for part in parts):
            raise InputError(f"parts must be one or more noise layers, not {parts!r}")
        self.parts = list(parts)

    def contains_layer(self, kind: type) -> bool:
        return any(part.contains_layer(kind) for part in self.parts)

    def get_config(self) -> dict[str, Any]:
        parts = [keras.saving.serialize_keras_object(part) for part in self.parts]
        return {
            "parts": parts,
            "chance": self.chance,
            "gray": self.gray,
            "seed": self.seed,
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        parts = [keras.saving.deserialize_keras_object(part) for part in config["parts"]]
        return cls(**{**config, "parts": parts})


@register
class Chain(Composite):
    """Applies layers in sequence.

    Args:
        parts: The layers. No `Scene` may follow a `Noise`.
    """

    def __init__(self, parts: Sequence[Degradation], **kwargs: Any) -> None:
        super().__init__(parts, **kwargs)
        for index, part in enumerate(self.parts):
            if part.contains_layer(Scene) and any(
                earlier.contains_layer(Noise) for earlier in self.parts[:index]
            ):
                raise InputError(
                    f"parts[{index}] is a scene, which would overwrite the preceding noise: move it first"
                )

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        for part in self.parts:
            noisy, clean = part.step(noisy, clean, rng)
        return noisy, clean


@register
class Mixture(Composite):
    """Applies one of several layers to each image.

    Each part receives a contiguous slice of the batch, so shuffle the images first. The slice boundaries are
    jittered by up to one image, which makes the proportions exact in expectation with static shapes.

    Args:
        parts: The layers.
        shares: Their relative weights. Equal by default.
    """

    def __init__(
        self, parts: Sequence[Degradation], shares: Sequence[float] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(parts, **kwargs)
        shares = [1] * len(parts) if shares is None else shares
        self.shares = [validate_number("shares", share, 1e-9) for share in shares]
        if len(self.shares) != len(parts):
            raise InputError(f"shares must have one entry for each of the {len(parts)} parts, not {shares!r}")

    def degrade(self, noisy: Tensor, clean: Tensor, rng: BatchRandomGenerator) -> Pair:
        edges = np.cumsum([0, *self.shares]) / sum(self.shares) * rng.count
        pairs, offsets, output_count = [], [], 0
        for part, start, stop in zip(self.parts, edges, edges[1:], strict=False):
            rows = slice(min(math.floor(start), rng.count - 1), min(math.ceil(stop), rng.count))
            inputs = map_pair(lambda images, rows=rows: images[rows], noisy, clean)  # type: ignore[misc]
            pairs.append(part.step(*inputs, rng.fork(rows.stop - rows.start)))
            offsets.append(output_count - rows.start)
            output_count += rows.stop - rows.start
        indices = ops.arange(rng.count)
        # Compared as a difference, which float32 represents precisely enough at any batch size.
        gaps = (edges[1:-1] - np.arange(rng.count)[:, None]).astype("float32")
        part_indices = ops.sum(ops.cast(rng.uniform(shape=()) >= gaps, "int32"), -1)
        output_indices = indices + ops.take(np.array(offsets, "int32"), part_indices)
        noisy, clean = (
            ops.take(ops.concatenate(batches), output_indices, 0) for batches in zip(*pairs, strict=True)
        )
        return noisy, clean

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "shares": list(self.shares)}
