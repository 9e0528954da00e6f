"""The HEIF item structure (ISO/IEC 23008-12) of AVIF and HEIC files.

No Python library writes gain maps, depth maps or motion-photo video. The writers therefore encode the pixels
with a library and substitute the coded images in the source's container, which keeps everything else.
"""

import copy
import re
import struct
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from tfwave.errors import InputError
from tfwave.images.codecs.common import check_blank_area
from tfwave.images.codecs.heif_items import (
    Item,
    Property,
    parse_group,
    parse_item_info,
    parse_locations,
    parse_properties,
    parse_references,
    serialize_properties,
)
from tfwave.images.codecs.isobmff import Box, join_boxes, locate_boxes, split_boxes
from tfwave.images.reader import TRUNCATED

TRANSFORM_TYPES = (b"clap", b"irot", b"imir")
XMP_CONTENT_TYPE = b"application/rdf+xml"
# Only a blank image compresses further.
MAX_PIXELS_PER_BYTE = 2**14

_CODING_PROPERTY_TYPES = {b"av1C", b"hvcC", b"ispe", b"pixi", b"a1lx", b"a1op", b"lsel"}
# Brands that describe tracks or the coding profile, and so do not apply to re-encoded images.
_OBSOLETE_BRANDS = {b"msf1", b"hevc", b"hevx", b"avis", b"avio", b"iso8", b"MA1A", b"MA1B"}
_ALPHA_URNS = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")
_DEPTH_URNS = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:depth", b"urn:mpeg:hevc:2015:auxid:2")
_C2PA_UUID = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
# Samsung's motion photos record the absolute file offset of their video.
_VIDEO_OFFSET = re.compile(rb"(?<=MotionPhoto_Datampv2).{4}", re.DOTALL)
_MAX_DERIVATION_DEPTH = 4
_MAX_COPIED_ITEMS = 2**15


@dataclass
class Container:
    """The items of a file. Tracks and C2PA manifests are not represented.

    Attributes:
        brands: The major brand, followed by the compatible brands.
        groups: The entity groups, such as stereo pairs and alternatives.
        other_boxes: The children of `meta` that do not refer to items.
        trailer: The unknown top-level boxes, such as a motion photo's video, and any bytes after them.
        trailer_offset: The offset of `trailer` in the parsed file.
        has_manifest: Whether the parsed file has a C2PA manifest.
    """

    brands: list[bytes] = field(default_factory=list)
    primary_id: int = 0
    items: dict[int, Item] = field(default_factory=dict)
    groups: list[Box] = field(default_factory=list)
    other_boxes: list[Box] = field(default_factory=list)
    trailer: bytes = b""
    trailer_offset: int = 0
    has_manifest: bool = False

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Parse a file.

        Raises:
            InputError: If `data` is truncated or damaged, or its items are stored in other files.
        """
        container, meta, trailer, end = cls(), b"", [], 0
        for box_type, start, body_start, end in locate_boxes(data):
            if box_type == b"ftyp":
                container.brands = re.findall(b"....", data[body_start:end], re.DOTALL)
                del container.brands[1:2]  # The minor version.
            elif box_type == b"meta":
                meta = data[body_start + 4 : end]
            elif box_type == b"uuid" and data.startswith(_C2PA_UUID, body_start):
                container.has_manifest = True
            elif box_type not in (b"mdat", b"moov", b"free", b"skip"):
                trailer.append((start, end))
        if data[end + 4 : end + 8] in (b"ftyp", b"meta", b"mdat", b"moov") or not container.brands:
            raise InputError(TRUNCATED)
        trailer.append((end, len(data)))
        container.trailer = b"".join(data[start:end] for start, end in trailer)
        container.trailer_offset = trailer[0][0]
        container._parse_meta({box.type: box for box in split_boxes(meta)}, data)
        for item in container.items.values():
            check_blank_area(*item.size, len(data) * MAX_PIXELS_PER_BYTE)
        return container

    def _parse_meta(self, boxes: dict[bytes, Box], data: bytes) -> None:
        if box := boxes.pop(b"pitm", None):
            self.primary_id = int.from_bytes(box.body[4:8])
        if box := boxes.pop(b"iinf", None):
            self.items = dict(parse_item_info(box))
        inline_data = boxes.pop(b"idat", Box(b"idat", b"")).body
        if box := boxes.pop(b"iloc", None):
            parse_locations(box, self.items, data, inline_data)
        if box := boxes.pop(b"iprp", None):
            parse_properties(box, self.items)
        if box := boxes.pop(b"iref", None):
            parse_references(box, self.items)
        self.groups = split_boxes(boxes.pop(b"grpl", Box(b"grpl", b"")).body)
        self.other_boxes = list(boxes.values())

    def copy(self) -> Self:
        """Return an independent copy, which shares only the items' immutable data."""
        return copy.deepcopy(self)

    def find_referrers(self, item_id: int, reference_type: bytes) -> list[Item]:
        """Return the items that have a reference of `reference_type` to `item_id`."""
        return [item for item in self.items.values() if item_id in item.references.get(reference_type, ())]

    def index_alpha_items(self) -> dict[int, list[int]]:
        """Return the IDs of the alpha images of each image that has any."""
        index = defaultdict(list)
        for item_id, item in self.items.items():
            if item.auxiliary_type in _ALPHA_URNS:
                for target_id in item.references.get(b"auxl", ()):
                    index[target_id].append(item_id)
        return dict(index)

    def describe_attachments(self) -> list[str]:
        """Return a noun phrase for each kind of content other than images, alpha, EXIF and XMP."""
        names = []
        for item in self.items.values():
            if item.type == b"tmap" or b"gainmap" in item.auxiliary_type:
                names.append("the gain map")
            elif item.auxiliary_type in _DEPTH_URNS:
                names.append("the depth map")
            elif item.auxiliary_type not in (b"", *_ALPHA_URNS):
                names.append("the auxiliary images")
            elif b"cdsc" in item.references and not (item.type == b"Exif" or _is_xmp(item)):
                names.append("the metadata other than EXIF and XMP")
        if self.trailer.strip(b"\0"):
            names.append("the motion-photo video" if b"ftyp" in self.trailer else "the vendor data")
        return list(dict.fromkeys(names))

    def read_metadata(self, item_id: int) -> tuple[bytes, bytes]:
        """Return the EXIF (a TIFF structure) and the XMP of an image, each b"" if absent."""
        items = self.find_referrers(item_id, b"cdsc")
        exif = next((item.data for item in items if item.type == b"Exif"), b"")
        xmp = next((item.data for item in items if _is_xmp(item)), b"")
        return exif[4 + int.from_bytes(exif[:4]) :].removeprefix(b"Exif\0\0"), xmp

    def add_metadata(self, item_id: int, exif: bytes, xmp: bytes) -> None:
        """Attach EXIF (a TIFF structure) and XMP to an image, each unless it is empty."""
        items = [Item(b"Exif", bytes(4) + exif)] if exif else []
        items += [Item(b"mime", xmp, b"\0" + XMP_CONTENT_TYPE + b"\0")] if xmp else []
        for new_id, item in zip(self._generate_ids(), items, strict=False):
            self.items[new_id] = replace(item, references={b"cdsc": [item_id]})

    def extract_primary_image(self) -> Container:
        """Return a container with only the primary image, its tiles and its alpha, without transforms.

        libavif rejects a whole file for an invalid gain map, an unknown entity group, a tile that is used
        twice or a transform that is not marked essential. None of these prevents decoding the pixels.

        Raises:
            InputError: If the image is derived cyclically or from too many items.
        """
        container = Container([b"avif", b"avif", b"mif1"], 1, {1: Item(b"")}, other_boxes=self.other_boxes)
        container._copy_image(self, self.primary_id, 1)
        for item in container.items.values():
            item.properties = [entry for entry in item.properties if entry.type not in TRANSFORM_TYPES]
        return container

    def replace_image(self, item_id: int, encoded: Container, *, keep_crop: bool) -> set[int]:
        """Substitute the primary image of `encoded` for an image, which keeps its ID and its descriptions.

        The alpha is replaced only if `encoded` has one.

        Args:
            item_id: The image to replace.
            encoded: An encoder's output, without rotation, mirroring or an ICC profile.
            keep_crop: Whether the pixels of `encoded` are uncropped, so that the old crop still applies.

        Returns:
            The IDs of the items that the old image used, for `remove_unused_items`.
        """
        old, alpha_ids = self.items[item_id], self.index_alpha_items().get(item_id, [])
        replaces_alpha = encoded.primary_id in encoded.index_alpha_items()
        old_ids = set(old.references.get(b"dimg", ()))
        for alpha_id in alpha_ids if replaces_alpha else ():
            self.items[alpha_id].references[b"auxl"].remove(item_id)
            old_ids.add(alpha_id)
        kept = [
            entry._replace(essential=entry.essential or entry.type in TRANSFORM_TYPES)
            for entry in old.properties
            if entry.type not in _CODING_PROPERTY_TYPES
            and (keep_crop or entry.type != b"clap")
            and not (entry.type == b"colr" and entry.body.startswith(b"nclx"))
        ]
        self._copy_image(encoded, encoded.primary_id, item_id)
        new = self.items[item_id]
        new.description, new.hidden = old.description, old.hidden
        obsolete = (b"dimg", b"prem") if replaces_alpha else (b"dimg",)
        new.references |= {key: ids for key, ids in old.references.items() if key not in obsolete}
        self.add_properties(item_id, kept, transform_alpha=replaces_alpha)
        compatible = [brand for brand in self.brands if brand not in _OBSOLETE_BRANDS]
        self.brands = [encoded.brands[0], *dict.fromkeys(encoded.brands + compatible)]
        return old_ids

    def add_properties(self, item_id: int, properties: list[Property], transform_alpha: bool = True) -> None:
        """Add properties to an image.

        Args:
            item_id: The image.
            properties: Descriptive properties and transforms.
            transform_alpha: Whether the alpha image gets the transforms too. libheif applies to each item
                only its own.
        """
        image = self.items[item_id]
        # Descriptive properties must precede the transforms.
        image.properties = sorted(
            image.properties + properties, key=lambda entry: entry.type in TRANSFORM_TYPES
        )
        for alpha_id in self.index_alpha_items().get(item_id, ()) if transform_alpha else ():
            self.items[alpha_id].properties += [
                entry for entry in properties if entry.type in TRANSFORM_TYPES
            ]

    def remove_unused_items(self, candidate_ids: Collection[int], image_ids: Collection[int]) -> None:
        """Remove items that nothing uses, their unused inputs, and what describes only those.

        Args:
            candidate_ids: The items to remove, unless an image is derived from them or has them as alpha.
            image_ids: The images that stay in any case.
        """
        for _ in range(_MAX_DERIVATION_DEPTH + 1):
            used_ids = {*image_ids}
            for item_id, item in self.items.items():
                used_ids.update(item.references.get(b"dimg", ()))
                if any(target_id in self.items for target_id in item.references.get(b"auxl", ())):
                    used_ids.add(item_id)
            removed = {key: self.items.pop(key) for key in {*candidate_ids} - used_ids if key in self.items}
            candidate_ids = {key for item in removed.values() for key in item.references.get(b"dimg", ())}
            for item_id, item in self.items.items():
                if any(key in removed for ids in item.references.values() for key in ids):
                    references = {
                        reference_type: [key for key in ids if key not in removed]
                        for reference_type, ids in item.references.items()
                    }
                    item.references = {key: ids for key, ids in references.items() if ids}
                    candidate_ids |= set() if item.references else {item_id}
        self.groups = [group for group in self.groups if self.items.keys() >= {*parse_group(group)[1:]}]

    def _generate_ids(self) -> Iterator[int]:
        """Yield IDs that no item or entity group has."""
        group_ids = {parse_group(group)[0] for group in self.groups}
        return (key for key in range(1, 2**32) if key not in self.items and key not in group_ids)

    def _copy_image(self, source: Container, source_id: int, new_id: int) -> None:
        """Copy an image of `source` to `new_id`, with a separate copy of each input and alpha image."""
        alpha_index, free_ids = source.index_alpha_items(), self._generate_ids()
        max_item_count = len(self.items) + _MAX_COPIED_ITEMS

        def copy_item(source_id: int, new_id: int, depth: int) -> int:
            if depth > _MAX_DERIVATION_DEPTH or len(self.items) > max_item_count:
                raise InputError("the file is damaged: an image is derived cyclically or from too many items")
            original = source.items[source_id]
            item = self.items[new_id] = replace(original, properties=[*original.properties], references={})
            if input_ids := original.references.get(b"dimg"):
                item.references[b"dimg"] = [copy_item(key, next(free_ids), depth + 1) for key in input_ids]
            for source_alpha_id in alpha_index.get(source_id, ()):
                alpha_id = copy_item(source_alpha_id, next(free_ids), depth + 1)
                self.items[alpha_id].references[b"auxl"] = [new_id]
                if b"prem" in original.references:
                    item.references[b"prem"] = [alpha_id]
            return new_id

        copy_item(source_id, new_id, 0)

    def serialize(self) -> bytes:
        """Return the file."""
        # Items with equal data share one extent, so that copies of a tile take no space.
        offsets: dict[tuple[bool, bytes], int] = {}
        sections = {False: bytearray(), True: bytearray()}
        for item in self.items.values():
            if (item.inline, item.data) not in offsets:
                offsets[item.inline, item.data] = len(sections[item.inline])
                sections[item.inline] += item.data

        wide = max(self.items) > 0xFFFF
        id_size, version = 4 if wide else 2, bytes([wide, 0, 0, 0])
        item_count = len(self.items).to_bytes(id_size)
        items = sorted(self.items.items())
        entries, references = [], []
        for item_id, item in items:
            header = bytes([2 + wide, 0, 0, item.hidden]) + item_id.to_bytes(id_size) + bytes(2)
            entries.append((b"infe", header + item.type + item.description))
            for reference_type, ids in item.references.items():
                body = item_id.to_bytes(id_size) + len(ids).to_bytes(2)
                references += (
                    [(reference_type, body + b"".join(key.to_bytes(id_size) for key in ids))] if ids else []
                )
        boxes = [
            (b"pitm", version + self.primary_id.to_bytes(id_size)),
            (b"iinf", version + item_count + join_boxes(*entries)),
            (b"iref", version + join_boxes(*references) if references else b""),
            (b"iprp", serialize_properties(items, id_size)),
            (b"grpl", join_boxes(*self.groups)),
            (b"idat", bytes(sections[True])),
        ]
        tables = join_boxes(*self.other_boxes, *(box for box in boxes if box[1]))

        def serialize_header(data_offset: int) -> bytes:
            locations = bytearray([1 + wide, 0, 0, 0, 0x44, 0]) + item_count
            for item_id, item in items:
                offset = offsets[item.inline, item.data] + (0 if item.inline else data_offset)
                locations += item_id.to_bytes(id_size) + struct.pack(">HHH", item.inline, 0, bool(item.data))
                locations += struct.pack(">II", offset, len(item.data)) if item.data else b""
            return join_boxes(
                (b"ftyp", self.brands[0] + bytes(4) + b"".join(self.brands[1:])),
                (b"meta", bytes(4) + tables + join_boxes((b"iloc", bytes(locations)))),
            )

        output = serialize_header(len(serialize_header(0)) + 8) + join_boxes(
            (b"mdat", bytes(sections[False]))
        )
        shift = len(output) - self.trailer_offset
        return output + _VIDEO_OFFSET.sub(
            lambda offset: ((int.from_bytes(offset[0]) + shift) % 2**32).to_bytes(4), self.trailer
        )


def _is_xmp(item: Item) -> bool:
    return item.type == b"mime" and XMP_CONTENT_TYPE in item.description
