"""The one place that decides what a `model` argument refers to."""

import functools
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfwave.errors import InputError
from tfwave.presets.catalog import FAMILIES, PRESETS, Preset, find_preset, normalize_preset_name

if TYPE_CHECKING:
    import keras

type ModelLike = str | os.PathLike[str] | keras.Model | ModelSource
"""A `model` argument: a preset's name, a `.keras` file, a run directory, or a model in memory."""


@dataclass(frozen=True)
class ModelSource:
    """A preset, a `.keras` file or a Keras model in memory. Create one with `resolve`.

    Attributes:
        name: The normalized name of the preset, the path as it was given, or the Keras model's name.
        path: The absolute path of the `.keras` file, if the source is a file.
        model: The Keras model, if the source is in memory.
    """

    name: str
    path: Path | None = None
    model: Any = None

    @classmethod
    def resolve(cls, model: ModelLike) -> ModelSource:
        """Identify `model` without loading it.

        Args:
            model: A preset's name, a `.keras` file, a training run's directory, a Keras model or a source.

        Returns:
            The source. A string is a preset's name in preference to a path.

        Raises:
            InputError: If `model` has another type, or names neither a preset nor an existing file.
        """
        if isinstance(model, ModelSource):
            return model
        if isinstance(model, str) and find_preset(model):
            return cls(normalize_preset_name(model))
        if isinstance(model, str | os.PathLike):
            return cls(os.fspath(model), path=_find_model_file(model))
        if not hasattr(model, "get_weights"):
            raise InputError(
                f"model must be a preset's name, a path or a Keras model; got {type(model).__name__}"
            )
        return cls(model.name, model=model)

    @property
    def is_preset(self) -> bool:
        """Whether the source is a preset or a family of presets."""
        return self.path is None and self.model is None

    def get_preset(self, channels: int | None = None) -> Preset | None:
        """Return `find_preset(name, channels)`, or None if the source is not a preset."""
        return find_preset(self.name, channels) if self.is_preset else None

    def compute_fingerprint(self) -> int:
        """Return the CRC-32 of the weights, which changes whenever they do. Provenance records store it."""
        if self.model is not None:
            parts = [np.ascontiguousarray(weight).data for weight in self.model.get_weights()]
        else:
            names = set(FAMILIES[self.name].values()) if self.name in FAMILIES else {self.name}
            paths = [self.path] if self.path else sorted(PRESETS[name].weights for name in names)
            parts = [memoryview(path.read_bytes()) for path in paths]
        return functools.reduce(lambda checksum, part: zlib.crc32(part, checksum), parts, 0)


def _find_model_file(name: str | os.PathLike[str]) -> Path:
    path = Path(name).expanduser()
    if path.is_dir() and not (path := path / "model.keras").exists():
        raise InputError(f"'{name}' holds no model.keras, which a training run writes when it ends")
    if not path.is_file():
        raise InputError(f"'{name}' is neither a .keras file nor a preset ({', '.join(PRESETS | FAMILIES)})")
    return path.absolute()
