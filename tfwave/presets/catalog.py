"""The catalog of trained networks that ship with tfwave."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

DIRECTORY = Path(__file__).parent
DEFAULT = "gwnet-fast"
"""The name of the preset that is used when no model is given: "gwnet-fast"."""


@dataclass(frozen=True)
class Preset:
    """A network's constructor call, its weights, and what `tfwave models` prints for it.

    Attributes:
        name: The value of `--model` that selects it.
        architecture: The name of its class in `tfwave.models`.
        arguments: That class's constructor arguments.
        parameters: The parameter count.
        noise: A description of the noise that it was trained on.
        multiply_adds: For each pixel of the network's input. A Bayer network's pixel is four photosites.
    """

    name: str
    architecture: str
    arguments: dict[str, Any]
    parameters: int
    multiply_adds: float
    noise: str

    @property
    def weights(self) -> Path:
        return DIRECTORY / f"{self.name}.npz"


_MIXED_NOISE = "white, photon, camera, JPEG, grain, hot pixels, banding"
_WHITE_NOISE = "white, sigma 2 to 55"

PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "gwnet-fast",
            "GWNet",
            {"widths": (48, 64, 96), "depths": (1, 2, 4), "conditioned": True},
            parameters=1_403_863,
            multiply_adds=60.1e3,
            noise=_MIXED_NOISE,
        ),
        Preset(
            "gwnet-gray",
            "GWNet",
            {"widths": (48, 64, 96), "depths": (1, 2, 4), "channels": 1, "conditioned": True},
            parameters=1_383_127,
            multiply_adds=57.6e3,
            noise=_MIXED_NOISE,
        ),
        Preset(
            "gwnet-stack",
            "GWNet",
            {"widths": (48, 64, 96), "depths": (1, 2, 4), "channels": 1, "frames": 5, "conditioned": True},
            parameters=1_417_687,
            multiply_adds=60.8e3,
            noise="white, photon, fixed pattern, banding, hot pixels",
        ),
        Preset(
            "gwnet-bayer",
            "GWNet",
            {"widths": (48, 64, 96), "depths": (1, 2, 4), "channels": 4, "conditioned": True},
            parameters=1_414_231,
            multiply_adds=61.4e3,
            noise="photon and read noise, banding, hot pixels",
        ),
        Preset(
            "gwnet-base",
            "GWNet",
            {"widths": (96, 128, 192), "depths": (2, 3, 5)},
            parameters=6_422_592,
            multiply_adds=362e3,
            noise=_MIXED_NOISE,
        ),
        Preset(
            "mwdcnn-color",
            "MWDCNN",
            {"channels": 3},
            parameters=5_189_083,
            multiply_adds=2.43e6,
            noise=_WHITE_NOISE,
        ),
        Preset(
            "mwdcnn-gray",
            "MWDCNN",
            {"channels": 1},
            parameters=5_182_681,
            multiply_adds=2.42e6,
            noise=_WHITE_NOISE,
        ),
        Preset(
            "mwrdcnn-gray",
            "MWRDCNN",
            {"channels": 1, "widths": (96, 128, 128), "batch_norm": False, "scaling": "orthonormal"},
            parameters=8_157_412,
            multiply_adds=698e3,
            noise=_WHITE_NOISE,
        ),
    )
}
"""Every `Preset`, by name."""

_FAST_NETWORKS = {1: "gwnet-gray", 3: "gwnet-fast", 4: "gwnet-bayer", 5: "gwnet-stack"}
FAMILIES = {
    "gwnet-fast": _FAST_NETWORKS,
    "gwnet-stack": _FAST_NETWORKS,
    "gwnet-bayer": _FAST_NETWORKS,
    "gwnet-base": {1: "gwnet-base", 3: "gwnet-base", 4: "gwnet-bayer"},
    "mwdcnn": {1: "mwdcnn-gray", 3: "mwdcnn-color"},
    "mwrdcnn": {1: "mwrdcnn-gray", 3: "mwrdcnn-gray"},
}
"""The names that choose a preset by the image, with the preset for each `NetworkKind` that they support.

Any other name is one network for both gray and color.
"""


def normalize_preset_name(name: str) -> str:
    """Return `name` in lower case and with hyphens, as the keys of `PRESETS` are."""
    return name.lower().replace("_", "-")


def find_preset(name: object, channels: int | None = None) -> Preset | None:
    """Look up a preset or a family of presets.

    Args:
        name: Any value. Letter case, and hyphens against underscores, do not matter.
        channels: A `NetworkKind`, to get the preset that denoises such images under this name. By default
            the result is the preset with this name, or else the family's member for color.

    Returns:
        The preset, or None if `name` is not the name of one or has no network for `channels`.
    """
    if not isinstance(name, str):
        return None
    name = normalize_preset_name(name)
    if channels is None and name in PRESETS:
        return PRESETS[name]
    return PRESETS.get(FAMILIES.get(name, {1: name, 3: name}).get(channels or 3, ""))
