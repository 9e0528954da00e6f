"""CZI, ND2, LIF, MRC and XISF."""

import io
import struct
import sys

import numpy as np
import pytest
import tifffile

from tfwave.images import FileError, ReadOptions, open_image, read_frames
from tfwave.images.codecs.microscope import Acquisition, MicroscopeReader, create_layout
from tfwave.images.conversion import convert_reader, write_frames
from tfwave.images.formats import find_format_by_suffix, select_output_format

FLOAT32 = np.dtype("float32")


def read_ome(path):
    with tifffile.TiffFile(path) as tiff:
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        images = images if isinstance(images, list) else [images]
        return [
            (series.axes, series.asarray(), image["Pixels"])
            for series, image in zip(tiff.series, images, strict=True)
        ]


def test_czi_becomes_ome_tiff(data, tmp_path, rewrite_image):
    czifile, path = pytest.importorskip("czifile"), data / "vendor/CellDivision_T3_Z5_CH2_X240_Y170.czi"
    ((axes, stack, pixels),) = read_ome(rewrite_image(path, tmp_path / "a.tif"))
    assert axes == "TZCYX"
    np.testing.assert_array_equal(stack, czifile.imread(path).swapaxes(1, 2), strict=True)
    steps = [pixels[key] for key in ("PhysicalSizeX", "PhysicalSizeZ", "TimeIncrement")]
    assert steps == pytest.approx([0.09058, 0.32, 60], rel=1e-4)
    assert [channel["Name"] for channel in pixels["Channel"]] == ["LED555", "LED470"]
    with pytest.raises(FileError, match=r"CZI files cannot be written; use \.ome\.tif"):
        select_output_format(path, tmp_path / "a.czi")


def test_nd2_becomes_ome_tiff(data, tmp_path, rewrite_image):
    nd2, path = pytest.importorskip("nd2"), data / "vendor/example-timelapse.nd2"
    ((axes, stack, pixels),) = read_ome(
        rewrite_image(path, tmp_path / "a.ome.tif", np.float32, dtype=FLOAT32)
    )
    np.testing.assert_array_equal(stack, nd2.imread(path).astype(FLOAT32), strict=True)
    assert (axes, pixels["PhysicalSizeY"], pixels["Channel"]["Name"]) == ("TYX", 0.325, "GFP 488 nm")
    assert pixels["TimeIncrement"] == pytest.approx(0.50016)


def test_lif_xz_scans_become_ome_series(data, tmp_path, rewrite_image):
    liffile, path, notes = pytest.importorskip("liffile"), data / "vendor/xz-example.lif", []
    series = read_ome(rewrite_image(path, tmp_path / "a.ome.tif", notes=notes))
    assert [axes for axes, _, _ in series] == ["TCYX", "ZCYX", "CYX"]
    for index, (_, stack, pixels) in enumerate(series):
        np.testing.assert_array_equal(stack, liffile.imread(path, image=index), strict=True)
        assert [channel["Name"] for channel in pixels["Channel"]] == ["FITC", "TRITC"]
    assert [series[1][2][f"PhysicalSize{axis}"] for axis in "XYZ"] == pytest.approx(
        [0.1403, 0.1403, 0.2291], rel=1e-3
    )
    assert "stored the XZ scans as XY planes" in notes


@pytest.mark.parametrize("pattern", ["*.czi", "*.nd2", "*.lif", "*.mrc", "*.xisf"])
def test_scientific_readers_reject_truncated_file(data, tmp_path, pattern):
    (path,) = (data / "vendor").glob(pattern)
    (truncated := tmp_path / path.name).write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(FileError, match=path.name):
        list(read_frames(truncated))


@pytest.mark.parametrize("samples", [1, 3])
def test_microscope_reader_splits_stage_positions(tmp_path, create_noise, samples):
    stack = create_noise((2, 3, 2, 6, 7, samples))

    class Reader(MicroscopeReader):
        def open_acquisitions(self, resources):
            layout, sizes = create_layout(6, 7, samples, stack.dtype), {"C": 2, "T": 3, "P": 2}
            return [Acquisition("<µ>", layout, sizes, lambda indices: stack[tuple(indices.values())])]

    target = find_format_by_suffix(path := tmp_path / "a.tif")
    with Reader(tmp_path / "a.czi") as reader, path.open("w+b") as file:
        source = convert_reader(reader, target)
        write_frames(file, path.name, source, target, source.frames())
    np.testing.assert_array_equal(
        [pixels for _, pixels, _ in read_ome(path)], stack.transpose(2, 1, 0, 3, 4, 5).squeeze()
    )
    assert [frame.position.series for frame in read_frames(path)] == [0] * 6 + [1] * 6


def test_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "czifile", None)
    monkeypatch.delitem(sys.modules, "tfwave.images.codecs.czi", raising=False)
    (path := tmp_path / "a.czi").write_bytes(b"ZISRAWFILE" + bytes(64))
    with pytest.raises(FileError, match="CZI needs the 'scientific' extra"):
        open_image(path)


@pytest.mark.parametrize(
    ("old", "new"), [("int8", "int8"), (">i2", "int16"), ("uint16", "float32"), ("float32", "float32")]
)
def test_mrc_keeps_header_and_updates_statistics(tmp_path, rewrite_image, create_noise, old, new):
    mrcfile, volume = pytest.importorskip("mrcfile"), create_noise((4, 6, 7), np.dtype(old).name).astype(old)
    with mrcfile.new(path := tmp_path / "a.mrc", volume) as file:
        file.voxel_size, file.header.exttyp = 1.5, b"CCP4"
        file.set_extended_header(np.frombuffer(b"X,Y,Z".ljust(80), "V1"))
    assert [frame.position.axes for frame in read_frames(path)] == ["Z"] * 4
    output = rewrite_image(
        path, change=lambda pixels: pixels.astype(new) // 2, dtype=np.dtype(new), provenance="tfwave 1.0"
    )
    assert mrcfile.validate(output, report := io.StringIO()), report.getvalue()
    with mrcfile.open(output) as file:
        np.testing.assert_array_equal(file.data, volume // 2)
        assert (file.data.dtype.name, file.voxel_size.x, file.get_labels()[-1]) == (new, 1.5, "tfwave 1.0")
        assert file.extended_header.tobytes().strip() == b"X,Y,Z"


def test_xisf_keeps_header_and_ancillary_blocks(tmp_path, rewrite_image, create_noise):
    xisf, image, notes = pytest.importorskip("xisf"), create_noise((6, 7, 3), "uint16"), []
    header = b"""<xisf version="1.0" xmlns="http://www.pixinsight.com/xisf">
        <Image geometry="7:6:3" sampleFormat="UInt16" colorSpace="RGB" byteOrder="big" pixelStorage="Normal"
               location="attachment:1024:252" checksum="sha1:0"><Resolution horizontal="72"/></Image>
        <Image id="rejection_low" geometry="2:2:1" sampleFormat="UInt8" location="attachment:1276:4">
        <ColorFilterArray pattern="GRBG" width="2" height="2"/></Image><Metadata/></xisf>"""
    content = (struct.pack("<8sI4x", b"XISF0100", len(header)) + header).ljust(1024, b"\0")
    (path := tmp_path / "a.xisf").write_bytes(content + image.astype(">u2").tobytes() + b"\1\2\3\4")
    output_path = rewrite_image(
        path, change=lambda pixels: pixels / FLOAT32.type(4), notes=notes, dtype=FLOAT32, provenance="a<b"
    )
    output = xisf.XISF(output_path)
    np.testing.assert_array_equal(output.read_image(0), image / FLOAT32.type(4), strict=True)
    assert output.read_image(1).ravel().tolist() == [1, 2, 3, 4]
    metadata = output.get_images_metadata()[0]
    assert (metadata["bounds"], metadata["FITSKeywords"]["HISTORY"][0]["comment"]) == ("0:65535", "a<b")
    assert "checksum" not in metadata
    assert b'<Resolution horizontal="72"' in output_path.read_bytes()
    assert notes == ["copied rejection_low unchanged"]
    assert [frame.mosaic.pattern for frame in read_frames(path, ReadOptions(("1",)))] == [("GR", "BG")]


def test_xisf_reads_compressed_sample(data, tmp_path, rewrite_image):
    xisf, (path,) = pytest.importorskip("xisf"), (data / "vendor").glob("*.xisf")
    output = rewrite_image(path, tmp_path / "a.xisf", np.flipud)
    np.testing.assert_array_equal(
        xisf.XISF(output).read_image(), xisf.XISF(path).read_image()[::-1], strict=True
    )
