"""Random patch sampling from decoded, memory-mapped images."""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from tfwave.data.image_loading import SamplePaths, read_images, resize_image
from tfwave.data.synthetic_images import generate_synthetic_image
from tfwave.errors import InputError
from tfwave.hardware import get_cpu_count

_ImageRecord = tuple[int, tuple[int, ...], np.dtype]


class PatchTooLargeError(InputError):
    """Every image is smaller than the patch size."""


class PatchSampler:
    """Decodes every file once into an unnamed, memory-mapped temporary file, and samples patches from it.

    The dataset may exceed memory. A corrupt file raises here, before training starts.

    Args:
        samples: The files to decode.
        patch_size: The height and width of a patch.
        channels: 1 converts color to gray, and 3 repeats gray. Defaults to 3 if any image has color.
        scales: The resize factors at which each image is used.
        cache: The temporary file's directory. Defaults to the system's.
        is_noisy: Whether single files are network inputs, not clean targets.
        conditioned: Whether to normalize network inputs for a conditioned network.

    Attributes:
        skipped_paths: The files that are smaller than a patch.

    Raises:
        InputError: If an argument is invalid or a file is unreadable.
        PatchTooLargeError: If every image is smaller than `patch_size`.
    """

    def __init__(
        self,
        samples: Sequence[SamplePaths],
        patch_size: int,
        channels: int | None = None,
        scales: Sequence[float] = (1,),
        cache: str | Path | None = None,
        is_noisy: bool = False,
        conditioned: bool = False,
    ) -> None:
        if patch_size < 1:
            raise InputError(f"patch_size must be at least 1, not {patch_size}")
        if channels not in (None, 1, 3):
            raise InputError(f"channels must be 1 or 3, not {channels!r}")
        self.patch_size = patch_size
        self._read_images = partial(
            read_images, gray=channels == 1, is_noisy=is_noisy, conditioned=conditioned
        )
        self._scales = scales
        groups = _write_memory_mapped(map(self._load_images, samples), cache)
        self.skipped_paths = [sample[0] for sample, group in zip(samples, groups, strict=True) if not group]
        self.images = [image for group in groups for image in group]
        if not self.images:
            raise PatchTooLargeError(
                f"no image is large enough for a patch of {patch_size} x {patch_size} pixels "
                f"(for example, {samples[0][0]}): use a smaller patch size"
            )
        self.channels = channels or max(image.shape[-1] for image in self.images)
        self.dtype = np.result_type(*{image.dtype for image in self.images})
        self._set_weights(np.array([image.shape[0] * image.shape[1] for image in self.images]))

    def _load_images(self, sample: SamplePaths) -> Iterator[np.ndarray]:
        copies = (resize_image(image, scale) for image in self._read_images(sample) for scale in self._scales)
        yield from (image for image in copies if min(image.shape[:2]) >= self.patch_size)

    def _crop_image(self, index: int, region: tuple[slice, slice]) -> np.ndarray:
        return self.images[index][region]

    def _set_weights(self, weights: np.ndarray) -> None:
        self._probabilities = weights / weights.sum()
        self._cumulative = np.cumsum(self._probabilities)
        self._position_counts = np.array([image.shape[:2] for image in self.images]) - self.patch_size + 1

    @property
    def patch_shape(self) -> tuple[int, int, int, int]:
        """Height x width x files x channels."""
        return self.patch_size, self.patch_size, self.images[0].shape[2], self.channels

    def add_synthetic_images(self, fraction: float, count: int, seed: int) -> None:
        """Add generated images that use the colors of the real ones.

        Args:
            fraction: The fraction of patches to sample from the generated images.
            count: The number of images to generate.
            seed: Determines the images.
        """

        def generate_image(index: int) -> np.ndarray:
            rng = np.random.default_rng([seed, index])
            photo = self.sample_patches(rng.random((1, 4)))[0, :, :, 0]
            return generate_synthetic_image(photo, max(224, self.patch_size), rng)[:, :, None]

        with ThreadPoolExecutor(get_cpu_count()) as executor:
            self.images += list(executor.map(generate_image, range(count)))
        self._set_weights(np.append(self._probabilities * (1 - fraction), np.full(count, fraction / count)))

    def sample_patches(self, draws: np.ndarray) -> np.ndarray:
        """Extract patches, selecting images in proportion to their area.

        Args:
            draws: N x 4 uniform values in [0, 1), which select the image, row, column and orientation.

        Returns:
            N x `patch_shape`: uint8 if all images are, and otherwise float32 on 0..1.
        """
        indices = np.searchsorted(self._cumulative[:-1], draws[:, 0], "right")
        origins = (draws[:, 1:3] * self._position_counts[indices]).astype(int).tolist()
        patches, size = np.empty((len(draws), *self.patch_shape), self.dtype), self.patch_size
        for patch, index, (top, left), orientation in zip(
            patches, indices, origins, draws[:, 3] * 8, strict=True
        ):
            crop = self._crop_image(index, np.s_[top : top + size, left : left + size])
            if crop.dtype != self.dtype:
                crop = crop / np.float32(255)
            if crop.shape != patch.shape:
                crop = np.repeat(crop, self.channels, -1)
            _view_as_pixels(patch)[:] = np.rot90(
                _view_as_pixels(crop)[:: 1 if orientation < 4 else -1], int(orientation)
            )
        return patches


def _view_as_pixels(image: np.ndarray) -> np.ndarray:
    """Return a view with one item per pixel, which NumPy rotates three times faster than samples."""
    samples = image.reshape(*image.shape[:2], -1)
    return samples.view(f"V{samples.shape[-1] * samples.itemsize}")[..., 0]


def _write_memory_mapped(
    groups: Iterable[Iterable[np.ndarray]], cache: str | Path | None
) -> list[list[np.ndarray]]:
    lock = threading.Lock()
    with tempfile.TemporaryFile(dir=cache) as file:

        def write_image(image: np.ndarray) -> _ImageRecord:
            with lock:
                file.write(bytes(-file.tell() % 8))
                start = file.tell()
                file.write(np.ascontiguousarray(image).data)
            return start, image.shape, image.dtype

        with ThreadPoolExecutor(min(get_cpu_count(), 16)) as executor:
            records = list(executor.map(lambda group: [write_image(image) for image in group], groups))
        file.flush()
        mapped = np.memmap(file, mode="r") if any(records) else b""
    return [[np.ndarray(shape, dtype, mapped, start) for start, shape, dtype in group] for group in records]
