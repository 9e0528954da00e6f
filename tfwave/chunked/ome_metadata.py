"""Finding the images in an OME-Zarr store (versions 0.4 and 0.5), including those of plates and series."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfwave.errors import InputError

if TYPE_CHECKING:
    import zarr

_LETTERS_BY_TYPE = {"time": "T", "channel": "C"}


@dataclass(frozen=True)
class Pyramid:
    """One multiscale image.

    Attributes:
        group_path: The path in the store of the group that declares it.
        level_paths: The paths in the store of its arrays, from the highest resolution to the lowest.
        axes: One of tifffile's letters per axis.
    """

    group_path: str
    level_paths: tuple[str, ...]
    axes: str


def get_ome_attributes(attributes: Mapping[str, Any]) -> Any:
    """Return the OME part of a group's `attributes`: version 0.5 nests it, and 0.4 does not."""
    return attributes.get("ome", attributes)


def find_pyramids(group: zarr.Group) -> Iterator[Pyramid]:
    """Yield the intensity images in and under `group`. Label images are not included.

    Raises:
        InputError: If an image's metadata is invalid or does not match its arrays.
    """
    try:
        attributes = get_ome_attributes(group.attrs)
        if "labels" in attributes or "image-label" in attributes or group.basename == "labels":
            return
        pyramids = [_read_pyramid(group, multiscale) for multiscale in attributes.get("multiscales", ())]
        children = dict(group.groups())
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"'{group.name}' is not a valid OME-Zarr 0.4 or 0.5 group: {error!r}") from error
    yield from pyramids
    for name in sorted(children):
        yield from find_pyramids(children[name])


def _read_pyramid(group: zarr.Group, multiscale: dict[str, Any]) -> Pyramid:
    levels: list[Any] = [group[dataset["path"]] for dataset in multiscale["datasets"]]
    axes = _get_axis_letters(multiscale["axes"])
    is_descending = all(
        size >= next_size
        for level, next_level in itertools.pairwise(levels)
        for size, next_size in zip(level.shape, next_level.shape, strict=False)
    )
    if {level.ndim for level in levels} != {len(axes)} or not is_descending:
        raise ValueError(f"it has the axes {axes} and the shapes {[level.shape for level in levels]}")
    return Pyramid(group.path, tuple(level.path for level in levels), axes)


def _get_axis_letters(axes: list[dict[str, str]]) -> str:
    names = [axis["name"].upper() for axis in axes]
    types = [axis.get("type") for axis in axes]
    if "Y" not in names or "X" not in names:
        # The specification fixes no names, and recommends this order for the spatial axes.
        spatial_letters = iter("ZYX"[-types.count("space") :])
        names = [next(spatial_letters, "Q") if kind == "space" else "Q" for kind in types]
    return "".join(
        _LETTERS_BY_TYPE.get(kind or "", name if name in {*"TCZYX"} else "Q")
        for name, kind in zip(names, types, strict=True)
    )
