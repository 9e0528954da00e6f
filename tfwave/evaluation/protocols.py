"""Noise and rounding conventions of the papers. They change scores by tenths of a dB."""

import zlib
from dataclasses import dataclass

import numpy as np

from tfwave.errors import InputError


@dataclass(frozen=True)
class Protocol:
    """Whether the noisy input is clipped to 0..1, and whether the output is rounded to 8 bits."""

    name: str
    clips_noise: bool
    rounds_output: bool

    def describe(self, real_noise: bool = False) -> str:
        """Return a one-line description, for added noise or, with `real_noise`, for pairs."""
        noise = f"{'clipped' if self.clips_noise else 'unclipped'} Gaussian noise"
        output = "rounded to 8 bits" if self.rounds_output else "not rounded"
        return f"Protocol {self.name}: {'real noise' if real_noise else noise}; output clipped and {output}"

    def add_noise(self, clean: np.ndarray, sigma: float, seed: int) -> np.ndarray:
        """Add white Gaussian noise.

        Args:
            clean: A float32 image in 0..1.
            sigma: The standard deviation on the 0..255 scale.
            seed: Combined with a checksum of `clean`, so file names and order do not affect the noise.

        Returns:
            The noisy image.
        """
        generator = np.random.default_rng([seed, zlib.crc32(np.ascontiguousarray(clean).data)])
        noisy = generator.standard_normal(clean.shape, np.float32)
        noisy *= np.float32(sigma / 255)
        noisy += clean
        return noisy.clip(0, 1) if self.clips_noise else noisy

    def postprocess(self, output: np.ndarray) -> np.ndarray:
        """Return `output` clipped to 0..1 and, if `rounds_output`, rounded to 8 bits."""
        clipped = output.astype(np.float32, copy=False).clip(0, 1)
        return np.rint(clipped * 255) / 255 if self.rounds_output else clipped


PROTOCOLS = {
    "standard": Protocol("standard", clips_noise=False, rounds_output=False),
    "mwdcnn": Protocol("mwdcnn", clips_noise=True, rounds_output=True),
}
"""The protocols by name. Each sets whether the noisy input is clipped and the output rounded to 8 bits."""


def get_protocol(name: str) -> Protocol:
    """Return the protocol called `name`.

    Raises:
        InputError: If `name` is not in `PROTOCOLS`.
    """
    if name not in PROTOCOLS:
        raise InputError(f"unknown protocol {name!r}: choose {' or '.join(PROTOCOLS)}")
    return PROTOCOLS[name]
