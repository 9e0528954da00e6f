"""Creates noise layers from the tables of a recipe."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tfwave.errors import InputError
from tfwave.noise import (
    blind_mixtures,
    camera_pipeline,
    composite,
    correlated,
    detectors,
    graphics,
    jpeg,
    mixtures,
    optics,
    postprocessing,
    scenes,
    sensor,
    textures,
    transforms,
)
from tfwave.noise.arguments import validate_choice, validate_number
from tfwave.noise.base import Degradation

KINDS: dict[str, Callable[..., Degradation]] = {
    "gaussian": sensor.Gaussian,
    "poisson-gaussian": sensor.PoissonGaussian,
    "hot-pixels": sensor.HotPixels,
    "salt-and-pepper": sensor.SaltAndPepper,
    "banding": sensor.Banding,
    "quantize": sensor.Quantize,
    "grain": correlated.Grain,
    "camera": correlated.Camera,
    "jpeg": jpeg.JPEG,
    "enlarge": transforms.Enlarge,
    "flat-mask": transforms.FlatMask,
    "recolor": scenes.Recolor,
    "soften": scenes.Soften,
    "sharpen": scenes.Sharpen,
    "stripes": scenes.Stripes,
    "fluorescence": scenes.Fluorescence,
    "stars": scenes.Stars,
    "blocks": graphics.Blocks,
    "labels": graphics.Labels,
    "print": graphics.Print,
    "camera-pipeline": camera_pipeline.CameraPipeline,
    "chroma-blotches": camera_pipeline.ChromaBlotches,
    "photomultiplier": detectors.Photomultiplier,
    "readout-defects": detectors.ReadoutDefects,
    "digitize": detectors.Digitize,
    "pseudo-color": detectors.PseudoColor,
    "modulate-noise": postprocessing.ModulateNoise,
    "raise-contrast": postprocessing.RaiseContrast,
    "posterize": postprocessing.Posterize,
    "screenshot": postprocessing.Screenshot,
    "blur": optics.Blur,
    "wings": optics.Wings,
    "linearize": optics.Linearize,
    "splice": textures.Splice,
    "select-detail": textures.SelectDetail,
    "random-texture": textures.RandomTexture,
    "clutter": textures.Clutter,
    "chain": composite.Chain,
    "mixture": composite.Mixture,
    "general": mixtures.general,
    "wide": mixtures.wide,
    "blind": blind_mixtures.blind,
    "blind-stack": blind_mixtures.blind_stack,
    "blind-bayer": blind_mixtures.blind_bayer,
}


def create_noise_layer(table: Mapping[str, Any], key_path: str = "noise") -> Degradation:
    """Create a layer from a table such as `{"kind": "gaussian", "sigma": 25}`.

    Args:
        table: `kind`, and that layer's arguments. A chain or a mixture has a list of tables as `parts`,
            and each part of a mixture may have a `share`.
        key_path: The table's location in the recipe, for error messages.

    Returns:
        The layer.

    Raises:
        InputError: If a key is unknown or a value is invalid. The message names the key.
    """
    arguments = dict(table)
    kind = validate_choice(f"{key_path}.kind", arguments.pop("kind", None), *KINDS)
    allowed = ({*inspect.signature(KINDS[kind]).parameters, "chance", "gray"}) - {"kwargs", "seed", "shares"}
    for key in sorted(arguments.keys() - allowed):
        raise InputError(
            f"{key_path}.{key} is not an argument of {kind}, which has {', '.join(sorted(allowed))}"
        )
    if "parts" in allowed:
        arguments |= _create_parts(arguments.get("parts"), f"{key_path}.parts", has_shares=kind == "mixture")
    try:
        return KINDS[kind](**arguments)
    except InputError as error:
        raise InputError(f"{key_path}.{error}") from None


def _create_parts(tables: Any, key_path: str, has_shares: bool) -> dict[str, list[Any]]:
    if not isinstance(tables, list) or not all(isinstance(table, Mapping) for table in tables):
        raise InputError(f"{key_path} must be a list of tables, not {tables!r}")
    parts, shares = [], []
    for index, table in enumerate(map(dict, tables)):
        if has_shares:
            shares.append(validate_number(f"{key_path}[{index}].share", table.pop("share", 1), 1e-9))
        parts.append(create_noise_layer(table, f"{key_path}[{index}]"))
    return {"parts": parts, "shares": shares} if has_shares else {"parts": parts}
