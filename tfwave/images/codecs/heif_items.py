"""HEIF items, and the boxes of `meta` that describe them. A parser raises InputError for a damaged box."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tfwave.errors import InputError
from tfwave.images.codecs.isobmff import Box, FieldReader, join_boxes, split_boxes
from tfwave.images.reader import TRUNCATED

# The counterclockwise quarter turns and the mirror axis that are equivalent to each EXIF orientation.
_ORIENTATIONS = {
    1: (0, None),
    2: (0, 1),
    3: (2, None),
    4: (0, 0),
    5: (1, 0),
    6: (3, None),
    7: (3, 0),
    8: (1, None),
}
_MAX_EXTENT_OVERLAP = 16


class Property(NamedTuple):
    """An item property. A reader must not display an item whose essential properties it does not know."""

    type: bytes
    body: bytes
    essential: bool = False


@dataclass
class Item:
    """An image, tile or metadata block.

    Attributes:
        description: The rest of its `infe` box: a name and, for a MIME item, a content type.
        inline: Whether `data` is stored in the `idat` box rather than in `mdat`.
        references: For each reference type, the IDs of the items that this one refers to.
    """

    type: bytes
    data: bytes = b""
    description: bytes = b"\0"
    hidden: bool = False
    inline: bool = False
    properties: list[Property] = field(default_factory=list)
    references: dict[bytes, list[int]] = field(default_factory=dict)

    def get_property(self, property_type: bytes, prefix: bytes | tuple[bytes, ...] = b"") -> bytes:
        """Return the payload of the first property of a type that starts with `prefix`, or b""."""
        bodies = (entry.body for entry in self.properties if entry.type == property_type)
        return next((body for body in bodies if body.startswith(prefix)), b"")

    @property
    def auxiliary_type(self) -> bytes:
        """The URN that states the role of an auxiliary image, or b""."""
        return self.get_property(b"auxC")[4:].partition(b"\0")[0]

    @property
    def size(self) -> tuple[int, int]:
        """The width and height before any transform, or zeros if the item is not an image."""
        fields = self.get_property(b"ispe")
        return int.from_bytes(fields[4:8]), int.from_bytes(fields[8:12])

    @property
    def orientation(self) -> int:
        """The EXIF orientation that is equivalent to the rotation and mirroring properties."""
        rotation, mirror = self.get_property(b"irot"), self.get_property(b"imir")
        turns, axis = rotation[0] & 3 if rotation else 0, mirror[0] & 1 if mirror else None
        if axis is not None and (turns, axis) not in _ORIENTATIONS.values():
            turns, axis = turns ^ 2, axis ^ 1
        return next(orientation for orientation, pair in _ORIENTATIONS.items() if pair == (turns, axis))


def create_orientation_properties(orientation: int) -> list[Property]:
    """Return the rotation and mirroring properties that are equivalent to an EXIF orientation."""
    turns, axis = _ORIENTATIONS[orientation]
    rotation = [Property(b"irot", bytes([turns]), True)] if turns else []
    return rotation if axis is None else [*rotation, Property(b"imir", bytes([axis]), True)]


def parse_group(group: Box) -> list[int]:
    """Return the ID of an entity group, followed by the IDs of its members."""
    fields = FieldReader(group)
    fields.read_bytes(4)
    return [fields.read_integer(4), *(fields.read_integer(4) for _ in range(fields.read_integer(4)))]


def parse_item_info(box: Box) -> Iterator[tuple[int, Item]]:
    """Yield the ID and a new item for each entry of an `iinf` box."""
    for entry in split_boxes(box.body[8 if any(box.body[:1]) else 6 :]):
        fields = FieldReader(entry)
        version, flags = fields.read_integer(1), fields.read_integer(3)
        item_id = fields.read_integer(4 if version > 2 else 2)
        fields.read_bytes(2)  # The protection index.
        item_type = fields.read_bytes(4) if version >= 2 else b"mime"
        yield item_id, Item(item_type, description=fields.read_remainder(), hidden=bool(flags & 1))


def parse_locations(box: Box, items: dict[int, Item], data: bytes, inline_data: bytes) -> None:
    """Set the data of `items` from an `iloc` box, the file `data` and the content of `idat`."""
    fields = FieldReader(box)
    version = fields.read_bytes(4)[0]
    offset_size, length_size = divmod(fields.read_integer(1), 16)
    base_size, index_size = divmod(fields.read_integer(1), 16)
    id_size = 4 if version > 1 else 2
    remaining_bytes = _MAX_EXTENT_OVERLAP * len(data)
    for _ in range(fields.read_integer(id_size)):
        item_id, method = fields.read_integer(id_size), fields.read_integer(2) & 15 if version else 0
        if fields.read_integer(2) or method > 1:
            raise InputError(f"item {item_id} is stored in another file or item, which is not supported")
        base, storage, extents = fields.read_integer(base_size), inline_data if method else data, []
        for _ in range(fields.read_integer(2)):
            fields.read_bytes(index_size if version else 0)
            start = base + fields.read_integer(offset_size)
            length = fields.read_integer(length_size)
            if start + length > len(storage):
                raise InputError(TRUNCATED)
            # A length of 0 means the whole storage only if there is no length field.
            extents.append(storage[start : start + length if length_size else None])
            remaining_bytes -= len(extents[-1]) + 8
            if remaining_bytes < 0:
                raise InputError("the file is damaged: its items are larger than the file")
        if item := items.get(item_id):
            item.data, item.inline = b"".join(extents), bool(method)


def parse_properties(box: Box, items: dict[int, Item]) -> None:
    """Set the properties of `items` from an `iprp` box."""
    children = split_boxes(box.body)
    properties = split_boxes(dict(children).get(b"ipco", b""))
    for fields in (FieldReader(child) for child in children if child.type == b"ipma"):
        id_size, index_size = 4 if fields.read_integer(1) else 2, 1 + (fields.read_integer(3) & 1)
        for _ in range(fields.read_integer(4)):
            item = items.get(fields.read_integer(id_size))
            for _ in range(fields.read_integer(1)):
                essential, index = divmod(fields.read_integer(index_size), 2 ** (8 * index_size - 1))
                if index > len(properties):
                    raise InputError(f"the file is damaged: item property {index} does not exist")
                if item and index:
                    entry = properties[index - 1]
                    item.properties.append(Property(entry.type, entry.body, bool(essential)))


def parse_references(box: Box, items: dict[int, Item]) -> None:
    """Set the references of `items` from an `iref` box."""
    if box.body[:1] > b"\1":
        raise InputError(f"the file is damaged: its 'iref' box has version {box.body[0]}")
    id_size = 4 if any(box.body[:1]) else 2
    for child in split_boxes(box.body[4:]):
        fields = FieldReader(child)
        item = items.get(fields.read_integer(id_size))
        ids = [fields.read_integer(id_size) for _ in range(fields.read_integer(2))]
        if item:
            item.references.setdefault(child.type, []).extend(key for key in ids if key in items)


def serialize_properties(items: list[tuple[int, Item]], id_size: int) -> bytes:
    """Return the payload of the `iprp` box for (ID, item) pairs, with IDs of `id_size` bytes."""
    unique = dict.fromkeys((entry.type, entry.body) for _, item in items for entry in item.properties)
    indices = {box: index for index, box in enumerate(unique, 1)}
    index_size = 1 if len(indices) < 128 else 2
    described = [(item_id, item) for item_id, item in items if item.properties]
    associations = bytearray([id_size == 4, 0, 0, index_size - 1]) + len(described).to_bytes(4)
    for item_id, item in described:
        associations += item_id.to_bytes(id_size) + bytes([len(item.properties)])
        for entry in item.properties:
            index = indices[entry.type, entry.body] | entry.essential << (8 * index_size - 1)
            associations += index.to_bytes(index_size)
    return join_boxes((b"ipco", join_boxes(*indices)), (b"ipma", bytes(associations)))
