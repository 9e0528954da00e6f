"""A raw image in DNG's terms: linear 16-bit samples, and the tags that describe them."""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tifffile import DATATYPE, PHOTOMETRIC

from tfwave.errors import InputError
from tfwave.images.codecs.common import C2PA_NOTE
from tfwave.images.codecs.raw.camera_metadata import DESCRIPTIVE_CODES, CameraMetadata, add_libraw_metadata
from tfwave.images.codecs.raw.ifd import (
    Code,
    Ifd,
    Tag,
    create_rational_tag,
    create_text_tag,
    get_numbers,
    get_text,
)
from tfwave.images.frame import Mosaic

type Region = tuple[slice, slice]

# LibRaw develops no image under 22 pixels a side, and previews are trimmed to whole cells of the pattern.
MIN_SIZE = 48

_RAW_PHOTOMETRICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_LOSSY_JPEG, _FLOAT_SAMPLES, _PREVIEW_FLAG, _D65 = 34892, 3, 1, 21
# Tags of a DNG that describe how its samples, previews and depth map are stored, or that summarize them.
_STORAGE_CODES = {
    *(254, 255, 256, 257, 258, 259, 262, 266, 273, 277, 278, 279, 280, 281, 282, 283, 284, 296, 317),
    *(322, 323, 324, 325, 330, 338, 339, 347, 400, 513, 514, 529, 530, 531, 532, 34665, 34675, 34853),
    *(50712, 50781, 50933, *range(50966, 50973), 50974, 50975, 51111, 51112, 51114),
    *(*range(51177, 51183), 52545, 52547, 52550, 52553, 52554, 52555),
    51041,  # NoiseProfile, which would make a developer remove the original noise again.
}
# Panasonic's distortion parameters, and Sony's for vignetting, chromatic aberration and distortion.
_LENS_CORRECTION_CODES = {0x119, 0x7032, 0x7035, 0x7037}
_FIX_BAD_PIXELS_CONSTANT, _FIX_BAD_PIXELS_LIST = 4, 5
# LibRaw ignores these tags, and returns the samples in their stored order.
_SAMPLE_ORDER_CODES = (Code.SubTileBlockSize, Code.RowInterleaveFactor, Code.ColumnInterleaveFactor)
# Readers decode 16-bit lossless JPEG differently in earlier versions.
_MIN_BACKWARD_VERSION = bytes([1, 1, 0, 0])
_MIN_VERSION = bytes([1, 4, 0, 0])
# The DNG code of each of LibRaw's color letters.
_CFA_COLORS = {"R": 0, "G": 1, "B": 2, "C": 3, "M": 4, "Y": 5}
# The codes only identify the planes; ColorMatrix1 defines their colors. darktable ignores CFAPlaneColor, and
# takes red for plane 0, green and magenta for 1, blue and cyan for 2, and yellow for 3. So that it finds four
# planes, the green of GMCY has the code of red, and emerald, which has no code, that of yellow.
_FOUR_COLOR_LABELS = {"GMCY": "RMCY", "RGBE": "RGBY"}
# The EXIF orientation of each of LibRaw's flip values.
_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)
_XYZ_TO_SRGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])
# A multiple of the periods of all color filter arrays that LibRaw knows.
_MAX_PATTERN_SIZE = 48
_MAX_PERIOD = 16


@dataclass
class Negative:
    """A raw image.

    Attributes:
        samples: Height x width x (1 or 3) linear uint16 values, including the masked margins.
        tags: The tags of the first IFD and of the raw IFD together.
        gain: The factor from the values of the source to `samples`.
        mosaic: The color filter array at the origin of the active area, or None for a linear image.
        bad_pixel_value: The value that an opcode declares to mark defective photosites, if any.
    """

    samples: np.ndarray
    tags: Ifd
    metadata: CameraMetadata
    gain: int
    mosaic: Mosaic | None = None
    bad_pixel_value: int | None = None

    @property
    def active_area(self) -> Region:
        """The rows and columns of `samples` that are exposed to light."""
        top, left, bottom, right = map(
            int, get_numbers(self.tags, Code.ActiveArea, 0, 0, *self.samples.shape[:2])
        )
        return np.s_[top:bottom, left:right]

    @property
    def default_crop(self) -> Region:
        """The rows and columns of the active area that a developer shows."""
        height, width = self.samples[self.active_area].shape[:2]
        left, top = map(round, get_numbers(self.tags, Code.DefaultCropOrigin, 0, 0))
        crop_width, crop_height = map(round, get_numbers(self.tags, Code.DefaultCropSize, width, height))
        if not (0 <= left < width and 0 <= top < height and min(crop_width, crop_height) > 0):
            return np.s_[0:height, 0:width]
        return np.s_[top : min(top + crop_height, height), left : min(left + crop_width, width)]

    @property
    def white_levels(self) -> np.ndarray:
        """The saturation value, for all samples or for each."""
        return np.array(get_numbers(self.tags, Code.WhiteLevel), np.uint16)


def create_negative(raw: Any, metadata: CameraMetadata, add_note: Callable[[str], None]) -> Negative:
    """Describe an unpacked raw file. Its samples are multiplied by an integer, to fill 16 bits.

    Args:
        raw: The `rawpy.RawPy` of the file.
        metadata: Its tags. Those of a DNG are kept; for other files, LibRaw supplies the levels and colors.
        add_note: Called for each part of the file that is dropped.

    Raises:
        InputError: If a DNG cannot represent the file, or its tags contradict its samples.
    """
    raw_ifds = [ifd for ifd in metadata.images if _is_raw_ifd(ifd)]
    if Code.DNGVersion in metadata.images[0]:
        negative = _convert_dng(raw, metadata, raw_ifds, add_note)
    else:
        negative = _convert_proprietary(raw, metadata, add_note)
    _check_geometry(negative)
    _add_required_tags(negative.tags)
    if len(raw_ifds) > 1:
        add_note("dropped the raw images other than the first")
    if any(Code.C2PA in ifd for ifd in metadata.images):
        add_note(C2PA_NOTE)
    if raw.raw_image.ndim == 2 and raw.num_colors > 1:
        indices = _read_pattern(raw, negative.active_area)
        negative.mosaic = Mosaic(
            tuple("".join(chr(raw.color_desc[index]) for index in row) for row in indices),
            tuple(float(negative.gain * raw.black_level_per_channel[index]) for index in indices.flat),
            float(negative.white_levels[0]),
        )
    _move_maker_note(negative, add_note)
    return negative


def _add_required_tags(tags: Ifd) -> None:
    """Add the tags that the DNG specification requires, and raise the versions to those that are written."""
    version, backward_version = (
        tags[code].pack(">")[:4].ljust(4, b"\0") if code in tags else b""
        for code in (Code.DNGVersion, Code.DNGBackwardVersion)
    )
    backward_version = backward_version or version[:2] + bytes(2)
    tags[Code.DNGVersion] = Tag(DATATYPE.BYTE, max(version, _MIN_VERSION))
    tags[Code.DNGBackwardVersion] = Tag(DATATYPE.BYTE, max(backward_version, _MIN_BACKWARD_VERSION))
    tags.setdefault(Code.Orientation, Tag(DATATYPE.SHORT, (1,)))
    if not get_text(tags, Code.UniqueCameraModel):
        make, model = get_text(tags, Code.Make), get_text(tags, Code.Model)
        brand = make.partition(" ")[0]
        name = model if model.lower().startswith(brand.lower()) else f"{brand} {model}"
        tags[Code.UniqueCameraModel] = create_text_tag(name or "Unknown camera")


def _check_geometry(negative: Negative) -> None:
    counts = {Code.ActiveArea: 4, Code.DefaultCropOrigin: 2, Code.DefaultCropSize: 2}
    periods = {Code.CFARepeatPatternDim: 2, Code.BlackLevelRepeatDim: 2}
    for code, count in (counts | periods).items():
        valid_range = range(1, _MAX_PERIOD + 1) if code in periods else range(2**16)
        values = get_numbers(negative.tags, code, *[1] * count)
        if len(values) != count or not all(valid_range.start <= value < valid_range.stop for value in values):
            raise InputError(f"the file is damaged: its {code.name} tag is invalid")
    height, width = negative.samples[negative.active_area][negative.default_crop].shape[:2]
    if min(height, width) < MIN_SIZE:
        raise InputError(f"its crop of {width} x {height} pixels is under the minimum of {MIN_SIZE} a side")


def _is_raw_ifd(ifd: Ifd) -> bool:
    photometric, subfile_type = (get_numbers(ifd, code, 0)[0] for code in (262, Code.NewSubfileType))
    return photometric in _RAW_PHOTOMETRICS and subfile_type == 0


def _read_pattern(raw: Any, area: Region) -> np.ndarray:
    """Return LibRaw's color indices for the smallest repeating cell at the origin of `area`."""
    offsets = range(_MAX_PATTERN_SIZE)
    colors = np.array(
        [[raw.raw_color(area[0].start + y, area[1].start + x) for x in offsets] for y in offsets]
    )
    height, width = (
        next(
            size for size in range(2, _MAX_PATTERN_SIZE + 1) if (np.roll(colors, size, axis) == colors).all()
        )
        for axis in (0, 1)
    )
    return colors[:height, :width]


def _compute_gain(samples: np.ndarray, white_level: float) -> int:
    return 65535 // max(int(samples.max()), math.ceil(white_level), 1)


def _convert_dng(
    raw: Any, metadata: CameraMetadata, raw_ifds: list[Ifd], add_note: Callable[[str], None]
) -> Negative:
    if not raw_ifds:
        raise InputError("the DNG has no raw image")
    source_tags = metadata.images[0] | raw_ifds[0]
    if get_numbers(raw_ifds[0], Code.Compression) == [_LOSSY_JPEG]:
        raise InputError("lossy DNG files are not supported; use the original raw file")
    if _FLOAT_SAMPLES in get_numbers(raw_ifds[0], Code.SampleFormat):
        raise InputError("floating-point DNG files are not supported; use the original raw files")
    for order_code in _SAMPLE_ORDER_CODES:
        if max(get_numbers(raw_ifds[0], order_code, 1)) > 1:
            raise InputError(f"a DNG whose {order_code.name} is over 1 is not supported; use the original")
    size_codes = (Code.ImageLength, Code.ImageWidth, Code.SamplesPerPixel)
    shape = tuple(int(get_numbers(raw_ifds[0], code, 1)[0]) for code in size_codes)
    samples = np.atleast_3d(raw.raw_image)[: shape[0], : shape[1], : shape[2]]
    if samples.shape != shape or shape[2] not in (1, 3):
        raise InputError(f"a DNG of {shape[1]} x {shape[0]} pixels with {shape[2]} samples is not supported")

    tags = {
        code: tag
        for code, tag in source_tags.items()
        if code not in _STORAGE_CODES and tag.datatype != DATATYPE.IFD
    }
    white_levels = get_numbers(tags, Code.WhiteLevel, *[raw.white_level] * shape[2])
    if len(white_levels) not in (1, shape[2]) or not all(0 < level <= 65535 for level in white_levels):
        raise InputError(f"the file is damaged: its white level is {white_levels[:4]}")
    # OpcodeList1 applies to the stored values, before the linearization that LibRaw has done.
    opcodes = bytearray(tags[Code.OpcodeList1].pack(metadata.byte_order) if Code.OpcodeList1 in tags else b"")
    offsets = dict(_locate_opcodes(opcodes))
    depends_on_values = bool(offsets.keys() - {_FIX_BAD_PIXELS_CONSTANT, _FIX_BAD_PIXELS_LIST})
    if depends_on_values and Code.LinearizationTable in source_tags:
        raise InputError("a DNG whose opcodes change its values before linearization is not supported")
    gain = 1 if depends_on_values else _compute_gain(samples, max(white_levels))
    negative = Negative(samples * np.uint16(gain), tags, metadata, gain)
    if offset := offsets.get(_FIX_BAD_PIXELS_CONSTANT):
        stored_value = min(int.from_bytes(opcodes[offset : offset + 4]), 65535)
        negative.bad_pixel_value = min(int(raw.tone_curve[stored_value]) * gain, 65535)
        opcodes[offset : offset + 4] = negative.bad_pixel_value.to_bytes(4)
        tags[Code.OpcodeList1] = Tag(DATATYPE.UNDEFINED, bytes(opcodes))
    tags[Code.WhiteLevel] = Tag(DATATYPE.SHORT, tuple(int(level * gain) for level in white_levels))
    for code in tags.keys() & {Code.BlackLevel, Code.BlackLevelDeltaH, Code.BlackLevelDeltaV}:
        levels = [level * gain for level in tags[code].numbers]
        if not all(abs(level) <= 65535 and (level >= 0 or code != Code.BlackLevel) for level in levels):
            raise InputError("the file is damaged: its black level is outside the range of its samples")
        tags[code] = create_rational_tag(levels, signed=code != Code.BlackLevel)

    subfile_types = (int(get_numbers(ifd, Code.NewSubfileType, 0)[0]) for ifd in metadata.images)
    if any(subfile_type and not subfile_type & _PREVIEW_FLAG for subfile_type in subfile_types):
        add_note("dropped the depth map, masks or enhanced image")
    if Code.ExtraCameraProfiles in source_tags:
        add_note("dropped the camera profiles other than the first")
    return negative


def _locate_opcodes(opcodes: bytearray) -> Iterator[tuple[int, int]]:
    """Yield the ID of each opcode in a list, and the offset of its parameters."""
    offset = 4
    while offset + 16 <= len(opcodes):
        opcode_id, size = struct.unpack_from(">I8xI", opcodes, offset)
        yield opcode_id, offset + 16
        offset += 16 + size


def _convert_proprietary(raw: Any, metadata: CameraMetadata, add_note: Callable[[str], None]) -> Negative:
    sizes, color_count = raw.sizes, raw.num_colors
    top, left = sizes.top_margin, sizes.left_margin
    bottom, right = top + sizes.height, left + sizes.width
    if bottom > sizes.raw_height or right > sizes.raw_width:
        raise InputError("sensors with a diagonal grid, such as Fujifilm's Super CCD, are not supported")
    samples, area = np.atleast_3d(raw.raw_image)[..., :3], np.s_[top:bottom, left:right]
    white_level = find_saturation_level(samples[area], raw.white_level)
    gain = _compute_gain(samples, white_level)

    add_libraw_metadata(metadata, raw)
    tags = {code: tag for code, tag in metadata.images[0].items() if code in DESCRIPTIVE_CODES}
    tags |= {
        Code.Orientation: Tag(DATATYPE.SHORT, (_ORIENTATIONS[sizes.flip & 7],)),
        Code.ActiveArea: Tag(DATATYPE.LONG, (top, left, bottom, right)),
        Code.WhiteLevel: Tag(DATATYPE.SHORT, (white_level * gain,) * samples.shape[2]),
    }
    black_levels = np.array(raw.black_level_per_channel[: samples.shape[2]]).reshape(1, 1, -1)
    if samples.shape[2] < color_count:
        indices = _read_pattern(raw, area)
        letters = raw.color_desc.decode()
        colors = [_CFA_COLORS[letter] for letter in _FOUR_COLOR_LABELS.get(letters, letters)]
        tags[Code.CFARepeatPatternDim] = Tag(DATATYPE.SHORT, indices.shape)
        tags[Code.CFAPattern] = Tag(DATATYPE.BYTE, bytes(colors[index] for index in indices.flat))
        tags[Code.CFAPlaneColor] = Tag(DATATYPE.BYTE, bytes(colors[:color_count]))
        site_levels = np.array(raw.black_level_per_channel)[indices]
        black_levels = site_levels if np.ptp(site_levels) else site_levels[:1, :1]
    tags[Code.BlackLevelRepeatDim] = Tag(DATATYPE.SHORT, black_levels.shape[:2])
    tags[Code.BlackLevel] = Tag(DATATYPE.LONG, tuple((black_levels * gain).ravel().tolist()))
    if color_count > 1:
        tags |= _create_color_tags(raw, add_note)
    crop_left, crop_top = max(sizes.crop_left_margin - left, 0), max(sizes.crop_top_margin - top, 0)
    crop_size = (
        min(sizes.crop_width, sizes.width - crop_left),
        min(sizes.crop_height, sizes.height - crop_top),
    )
    if min(crop_size) > 0:
        tags[Code.DefaultCropOrigin] = Tag(DATATYPE.LONG, (crop_left, crop_top))
        tags[Code.DefaultCropSize] = Tag(DATATYPE.LONG, crop_size)
    if sizes.pixel_aspect != 1:
        tags[Code.DefaultScale] = create_rational_tag([sizes.pixel_aspect, 1])
    if any(ifd.keys() & _LENS_CORRECTION_CODES for ifd in metadata.images[1:]):
        add_note("dropped the camera's lens correction parameters")
    return Negative(samples * np.uint16(gain), tags, metadata, gain)


def find_saturation_level(samples: np.ndarray, white_level: int) -> int:
    """Return the value at which `samples` clip.

    For many cameras LibRaw's `white_level` is the maximum of the converter, and the sensor saturates below
    it. A developer that is given the higher level renders the clipped highlights magenta.

    Args:
        samples: The unsigned values of the active area.
        white_level: The nominal level.

    Returns:
        The most frequent value in the top quarter of the range, if the histogram has a narrow peak there and
        ends with it. Otherwise `white_level`.
    """
    threshold, band = white_level * 3 // 4, max(white_level // 100, 1)
    counts = np.bincount(samples[samples >= threshold], minlength=white_level + 1)
    peak = int(counts.argmax())
    if not threshold + 3 * band <= peak < white_level:
        return white_level
    peak_count = counts[peak - band : peak + band].sum()
    neighbor_count = counts[peak - 3 * band : peak - band].sum() + counts[peak + band :].sum()
    return peak if peak_count > 4 * neighbor_count + 100 else white_level


def _create_color_tags(raw: Any, add_note: Callable[[str], None]) -> Ifd:
    color_count = raw.num_colors
    matrix = raw.rgb_xyz_matrix[:color_count]
    if not matrix.any():
        srgb_from_camera = raw.color_matrix[:, :color_count]
        if not srgb_from_camera.any():
            add_note("LibRaw has no color matrix for this camera, so colors are approximate")
            srgb_from_camera = np.eye(3, color_count)
        daylight = np.array(raw.daylight_whitebalance[:color_count])
        matrix = np.linalg.pinv(srgb_from_camera) @ _XYZ_TO_SRGB / daylight[:, None]
    multipliers = np.array(raw.camera_whitebalance[:color_count])
    if not (multipliers > 0).all():
        multipliers = np.array(raw.daylight_whitebalance[:color_count])
    return {
        Code.ColorMatrix1: create_rational_tag(matrix.ravel().round(4), signed=True),
        Code.CalibrationIlluminant1: Tag(DATATYPE.SHORT, (_D65,)),
        Code.AsShotNeutral: create_rational_tag(multipliers.min() / multipliers),
    }


def _move_maker_note(negative: Negative, add_note: Callable[[str], None]) -> None:
    """Store the maker note as Adobe's converter does, with the offset that its internal pointers assume."""
    metadata, tags = negative.metadata, negative.tags
    if get_numbers(tags, Code.MakerNoteSafety) == [1] or not (tag := metadata.exif.pop(Code.MakerNote, None)):
        return
    if Code.DNGPrivateData in tags:
        add_note("dropped the maker note")
        return
    block = metadata.byte_order_mark + tag.offset.to_bytes(4) + tag.pack(metadata.byte_order)
    private_data = b"Adobe\0MakN" + len(block).to_bytes(4) + block + bytes(len(block) % 2)
    tags[Code.DNGPrivateData] = Tag(DATATYPE.BYTE, private_data)
