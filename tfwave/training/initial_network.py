"""The network that a run starts from, or resumes with."""

from collections.abc import Callable
from pathlib import Path

from tfwave import models
from tfwave.data.frame_windows import is_correlated_stack
from tfwave.data.splits import DatasetSplits
from tfwave.images import open_image
from tfwave.presets import find_preset
from tfwave.tiling import NetworkKind
from tfwave.training.factories import create_network, load_network
from tfwave.training.migration import LEGACY_ARCHITECTURES
from tfwave.training.recipe import Recipe
from tfwave.training.run_directory import RunDirectory


def create_initial_network(
    recipe: Recipe, directory: RunDirectory, find_splits: Callable[[], DatasetSplits]
) -> models.Network:
    """Create or load the network to train.

    A preset's architecture can change between versions, so a run that started from one resumes with the
    architecture in its checkpoint. The checkpoint then supplies every weight.

    Args:
        recipe: Names the network, by `model` or `start`.
        directory: The run directory.
        find_splits: Returns the images, which select the member of a family of presets.

    Returns:
        The float32 network.

    Raises:
        InputError: If the model, the checkpoint or an image is invalid.
    """
    if recipe.start is None:
        return create_network(recipe.model or {})
    if (preset := find_preset(recipe.start)) is None:
        return load_network("start", recipe.start)
    name = preset.name
    if directory.checkpoint_path.exists():
        if architecture := directory.read_architecture() or LEGACY_ARCHITECTURES.get(name):
            return create_network(architecture)
    elif preset is find_preset(recipe.start, NetworkKind.COLOR):  # Otherwise it names one specific member.
        name = _select_preset(recipe.start, find_splits(), allow_stack=recipe.data.kind != "clean")
    return load_network("start", name)


def _select_preset(family: str, splits: DatasetSplits, allow_stack: bool) -> str:
    """Return the member of `family` that `tfwave.denoise` would use for the images of `splits`."""
    paths = [sample[0] for sample in splits.training + splits.validation]
    if any(map(_has_color, paths)):
        kind = NetworkKind.COLOR
    elif allow_stack and find_preset(family, NetworkKind.STACK) and all(map(is_correlated_stack, paths)):
        kind = NetworkKind.STACK
    else:
        kind = NetworkKind.GRAY
    return preset.name if (preset := find_preset(family, kind)) else family


def _has_color(path: Path) -> bool:
    with open_image(path) as reader:
        return any(layout.rgb for layout in reader.layouts)
