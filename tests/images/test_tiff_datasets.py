"""Frame positions, and outputs of multi-file datasets."""

import json
import struct
import tracemalloc

import numpy as np
import pytest
import tifffile

from tfwave.images import FileError, FramePosition, ReadOptions, read_frames
from tfwave.images.discovery import get_output_name

UUIDS = [f"urn:uuid:0000000{index}-0000-4000-8000-000000000000" for index in range(3)]


def group_sequences(path, options=None):
    """Return the first pixel of each frame, grouped by sequence of neighbors."""
    sequences = {}
    for index, frame in enumerate(read_frames(path, options)):
        axis = frame.position and frame.position.find_neighbor_axis()
        key = index if axis is None else frame.position.get_sequence_key(axis)
        sequences.setdefault(key, []).append(frame.pixels.flat[0])
    return list(sequences.values())


def create_numbered_stack(*shape):
    return np.arange(np.prod(shape), dtype="uint16").reshape(*shape, 1, 1) * np.ones((6, 7), "uint16")


@pytest.mark.parametrize(
    ("axes", "settings", "expected"),
    [
        ("TCYX", {"imagej": True}, [[0, 2, 4], [1, 3, 5]]),
        ("ZCYX", {"imagej": True, "truncate": True}, [[0, 2, 4], [1, 3, 5]]),
        ("TZYX", {"ome": True}, [[0, 2, 4], [1, 3, 5]]),
        ("CZYX", {"ome": True}, [[0, 1], [2, 3], [4, 5]]),
        ("TAYX", {"ome": True}, [[0, 2, 4], [1, 3, 5]]),
        ("ZTYX", {}, [[0, 1], [2, 3], [4, 5]]),
        ("RCYX", {}, [[0], [1], [2], [3], [4], [5]]),
        (None, {}, [[0, 1, 2, 3, 4, 5]]),
        (None, {"description": "ImageJ=1.48v\nmin=0.0"}, [[0, 1, 2, 3, 4, 5]]),
        (None, {"description": "state.acq.numberOfChannelsSave=2"}, [[0, 2, 4], [1, 3, 5]]),
    ],
)
def test_positions_never_cross_channels(tmp_path, axes, settings, expected):
    tifffile.imwrite(
        path := tmp_path / "a.tif", create_numbered_stack(3, 2), metadata=axes and {"axes": axes}, **settings
    )
    assert group_sequences(path) == expected


@pytest.mark.parametrize("ome", [False, True])
def test_positions_never_cross_series(tmp_path, ome):
    with tifffile.TiffWriter(path := tmp_path / "a.tif", ome=ome) as writer:
        for stack in create_numbered_stack(2, 2):
            writer.write(stack, metadata={"axes": "TYX"})
    assert group_sequences(path) == [[0, 1], [2, 3]]


def test_positions_join_appended_frames(tmp_path):
    for plane in create_numbered_stack(3):
        tifffile.imwrite(path := tmp_path / "a.tif", plane, append=True)
    assert group_sequences(path) == [[0, 1, 2]]


def test_positions_of_calcium_movie_form_one_sequence(data):
    assert [len(sequence) for sequence in group_sequences(data / "stacks/sima_example.tif")] == [20]


def test_axes_option_relabels_stack(tmp_path):
    tifffile.imwrite(
        path := tmp_path / "a.tif", create_numbered_stack(2, 2), imagej=True, metadata={"axes": "ZCYX"}
    )
    assert group_sequences(path, ReadOptions(axes="ctyx")) == [[0, 1], [2, 3]]
    with pytest.raises(FileError, match=r"axes='TYX' .* \(2, 2, 6, 7\)"):
        group_sequences(path, ReadOptions(axes="TYX"))
    tifffile.imwrite(path, create_numbered_stack(3), photometric="rgb", planarconfig="separate")
    assert [frame.rgb for axes in ("SYX", "CYX") for frame in read_frames(path, ReadOptions(axes=axes))] == [
        True,
        False,
    ]


@pytest.mark.parametrize("suffix", [".tif", ".fits"])
def test_large_volumes_are_read_by_sequence_and_written_in_order(
    tmp_path, rewrite_image, create_noise, monkeypatch, suffix
):
    monkeypatch.setattr("tfwave.images.ordering.MAX_INTERLEAVED_BYTES", 10**5)
    stack, options = create_noise((5, 10, 200, 200), "uint16"), ReadOptions(neighbors="auto")
    tifffile.imwrite(path := tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    frames = list(read_frames(path, options))
    assert [frame.position.indices for frame in frames] == [(t, z) for z in range(10) for t in range(5)]
    assert all(np.array_equal(frame.pixels[..., 0], stack[frame.position.indices]) for frame in frames)
    output = rewrite_image(path, tmp_path / f"b{suffix}", read_options=options)
    assert [(frame.position.axes, frame.position.indices) for frame in read_frames(output)] == [
        ("TZ", index) for index in np.ndindex(5, 10)
    ]
    np.testing.assert_array_equal(
        np.reshape([frame.pixels for frame in read_frames(output)], stack.shape), stack
    )
    tracemalloc.start()
    rewrite_image(path, output, read_options=options)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < stack.nbytes / 4


def write_micromanager_file(path, position, stack):
    """Write one stage position in the documented layout: 13 tags, then the pixels, for each frame."""
    summary = {"MicroManagerVersion": "2", "Prefix": "a", "Frames": len(stack), "Positions": 2}
    text = json.dumps(summary).encode().ljust(200)
    body, index_map = b"", b""
    for time, plane in enumerate(stack):
        offset = 40 + len(text) + len(body)
        end = offset + 162 + plane.nbytes
        tags = [
            (254, 4, 1, 0),
            (256, 4, 1, 7),
            (257, 4, 1, 6),
            (258, 3, 1, 16),
            (259, 3, 1, 1),
            (262, 3, 1, 1),
        ]
        tags += [(273, 4, 1, offset + 162), (277, 3, 1, 1), (278, 3, 1, 6), (279, 4, 1, plane.nbytes)]
        tags += [(284, 3, 1, 1), (296, 3, 1, 1), (51123, 2, 8, end)]
        body += struct.pack("<H", 13) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        body += struct.pack("<I", (end + 8) * (time + 1 < len(stack))) + plane.tobytes() + b'{"a":1}\0'
        index_map += struct.pack("<5I", 0, 0, time, position, offset)
    start = 40 + len(text)
    header = struct.pack(
        "<2sH9I", b"II", 42, start, 54773648, start + len(body), 0, 0, 0, 0, 2355492, len(text)
    )
    path.write_bytes(header + text + body + struct.pack("<II", 3453623, len(stack)) + index_map)
    return path


def test_micromanager_outputs_form_own_dataset(tmp_path, rewrite_image):
    stacks = create_numbered_stack(2, 3)
    paths = [
        write_micromanager_file(tmp_path / f"a_MMStack_Pos{index}.ome.tif", index, stacks[index])
        for index in range(2)
    ]
    expected = tifffile.imread(paths[0])
    assert expected.shape == (3, 2, 6, 7)
    assert group_sequences(paths[1]) == [[3, 4, 5]]
    outputs = [
        rewrite_image(
            path, tmp_path / get_output_name(path.name), lambda pixels: pixels + 100, provenance="tfwave"
        )
        for path in paths
    ]
    for path, output in zip(paths, outputs, strict=True):
        np.testing.assert_array_equal(tifffile.imread(path), expected)
        np.testing.assert_array_equal(tifffile.imread(output), expected + 100)
    with pytest.raises(FileError, match="would join"):
        rewrite_image(paths[0], tmp_path / "a_MMStack_Pos0_clean.ome.tif")


def build_ome_xml(uuid, content):
    namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{namespace}" UUID="{uuid}">{content}</OME>'


@pytest.mark.parametrize("has_companion", [False, True])
def test_ome_outputs_form_own_dataset(tmp_path, rewrite_image, has_companion):
    stacks, paths = create_numbered_stack(2, 2), [tmp_path / f"c{channel}.ome.tif" for channel in range(2)]
    image = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYTCZ" Type="uint16" '
        'SizeX="7" SizeY="6" SizeT="2" SizeC="2" SizeZ="1">'
        + "".join(
            f'<TiffData FirstC="{index}" PlaneCount="2">'
            f'<UUID FileName="{path.name}">{UUIDS[index]}</UUID></TiffData>'
            for index, path in enumerate(paths)
        )
        + "</Pixels></Image>"
    )
    (tmp_path / "a.companion.ome").write_text(build_ome_xml(UUIDS[2], image))
    content = f'<BinaryOnly MetadataFile="a.companion.ome" UUID="{UUIDS[2]}"/>' if has_companion else image
    for path, stack, uuid in zip(paths, stacks, UUIDS, strict=False):
        tifffile.imwrite(path, stack, description=build_ome_xml(uuid, content), metadata=None, ome=False)
    assert [frame.position for frame in read_frames(paths[1])] == [
        FramePosition(0, "ZCT", (0, 0, time), (1, 1, 2)) for time in range(2)
    ]
    for output in [
        rewrite_image(path, tmp_path / get_output_name(path.name), lambda pixels: pixels + 100)
        for path in paths
    ]:
        np.testing.assert_array_equal(tifffile.imread(output), stacks + 100)
        assert not any(text in tifffile.tiffcomment(output) for text in (*UUIDS, "companion"))
    assert "c1.ome.tif" not in tifffile.tiffcomment(rewrite_image(paths[0], tmp_path / "other.ome.tif"))
