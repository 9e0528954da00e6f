"""The split of a run's files into a training set and a validation set."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfwave.data.image_loading import DataKind, SamplePaths, find_samples
from tfwave.data.patch_dataset import PatchDataset
from tfwave.data.patch_sampler import PatchTooLargeError
from tfwave.images import is_paired_directory

VALIDATION_SEED = 2**31


@dataclass(frozen=True)
class ValidationSet:
    """Fixed N x H x W x C inputs and targets, and a description of their source for the log."""

    noisy: np.ndarray
    target: np.ndarray
    description: str


class DatasetSplits:
    """Finds the training and validation files, without decoding them.

    Args:
        kind: What the training files contain.
        directory: The training images.
        clean_directory: Their clean counterparts, if `kind` is "pairs" and they are stored separately.
        validation_directory: The validation images: pairs, or of the same `kind`. By default one training
            sample in 20 is held out, up to 16, and none if there are fewer than 5.

    Raises:
        InputError: If a directory has no samples of the expected kind.
    """

    def __init__(
        self,
        kind: DataKind,
        directory: str | Path,
        clean_directory: str | Path | None = None,
        validation_directory: str | Path | None = None,
    ) -> None:
        samples = find_samples(kind, directory, clean_directory)
        self.validation_kind = kind
        self.is_validation_explicit = validation_directory is not None
        if validation_directory is not None:
            self.validation_kind = "pairs" if is_paired_directory(validation_directory) else kind
            self.training, self.validation = samples, find_samples(self.validation_kind, validation_directory)
        else:
            count = min(max(len(samples) // 20, len(samples) >= 5), 16)
            self.validation = [
                samples[(2 * index + 1) * len(samples) // (2 * count)] for index in range(count)
            ]
            self.training = [sample for sample in samples if sample not in self.validation]

    def compute_digest(self) -> str:
        """Return a SHA-256 hex digest of the files' contents and split, independent of their location."""
        digest = hashlib.sha256(str(len(self.training)).encode())
        for path in (path for sample in self.training + self.validation for path in sample):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def load_validation_set(
        self,
        create_dataset: Callable[[DataKind, list[SamplePaths]], PatchDataset],
        training_dataset: PatchDataset,
        patch_count: int,
    ) -> ValidationSet:
        """Decode the validation files and sample fixed patches from them.

        Args:
            create_dataset: Builds a dataset from a kind and samples.
            training_dataset: Used instead if no file is held out, or none of them is large enough.
            patch_count: The number of patches.

        Returns:
            The same patches on every call.

        Raises:
            PatchTooLargeError: If no image in `validation_directory` is large enough for a patch.
        """
        dataset, source = training_dataset, "the training images"
        if self.validation:
            try:
                dataset = create_dataset(self.validation_kind, self.validation)
                source = f"{format_sample_count(self.validation)} held out"
            except PatchTooLargeError:
                if self.is_validation_explicit:
                    raise
        noisy, target = dataset.sample_pairs(patch_count, VALIDATION_SEED)
        suffix = ", against their noisy neighbors" if dataset.kind == "noisy" else ""
        return ValidationSet(noisy, target, f"{patch_count} patches of {source}{suffix}")


def format_sample_count(samples: list[SamplePaths]) -> str:
    """Return the number of `samples` with its unit, such as "1 file" or "12 pairs"."""
    return f"{len(samples)} {'pair' if len(samples[0]) == 2 else 'file'}{'s' * (len(samples) > 1)}"
