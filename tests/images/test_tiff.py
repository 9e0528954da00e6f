import io
import struct
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tfwave.images import FileError, Mosaic, open_image, read_frames
from tfwave.images.codecs.tiff.tags import read_exif_directories

DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"]


def flip_rows(pixels):
    return pixels[::-1]


def read_tags(path):
    with tifffile.TiffFile(path) as tiff:
        return [
            {
                tag.name: repr(tag.value)
                for tag in page.tags
                if not tag.name.endswith(("Offsets", "ByteCounts"))
            }
            for page in tiff.pages
        ]


@settings(max_examples=150)
@given(
    outer=st.sampled_from(["", "Z", "T", "C", "ZC", "TZC"]),
    plane=st.sampled_from(["YX", "YXS", "SYX"]),
    sizes=st.lists(st.integers(1, 3), min_size=3, max_size=3),
    height=st.integers(1, 40),
    width=st.integers(2, 40),
    dtype=st.sampled_from(DTYPES),
    compression=st.sampled_from([None, "lzw", "zlib", "zstd", "packbits"]),
    chunks=st.sampled_from([{}, {"rowsperstrip": 3}, {"tile": (16, 32)}]),
    byteorder=st.sampled_from("<>"),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_tiff_patch_changes_only_pixels(
    tmp_path_factory,
    rewrite_image,
    create_noise,
    outer,
    plane,
    sizes,
    height,
    width,
    dtype,
    compression,
    chunks,
    byteorder,
    flags,
):
    (bigtiff, predictor, ome), axes = flags, outer + plane
    stack = create_noise(
        [*sizes[: len(outer)], *({"Y": height, "X": width, "S": 3}[a] for a in plane)], dtype
    )
    path = tmp_path_factory.mktemp("tiff") / "a.tif"
    tifffile.imwrite(
        path,
        stack,
        photometric="rgb" if "S" in axes else "minisblack",
        planarconfig={"YXS": "contig", "SYX": "separate"}.get(plane),
        compression=compression,
        predictor=predictor and compression in ("lzw", "zlib"),
        byteorder=byteorder,
        bigtiff=bigtiff,
        ome=ome and dtype != "float16",
        metadata={"axes": axes},
        **chunks,
    )
    assert {(f.pixels.shape[:2], f.rgb) for f in read_frames(path)} == {((height, width), "S" in axes)}
    output = rewrite_image(path, change=flip_rows)
    pixels = tifffile.imread(output)
    assert (pixels.dtype, pixels.shape) == (stack.dtype, tifffile.imread(path).shape)
    np.testing.assert_array_equal(pixels.reshape(stack.shape), np.flip(stack, axes.index("Y")))
    assert read_tags(output) == read_tags(path)


@pytest.mark.parametrize(
    ("axes", "shape"), [("YXC", (20, 30, 5)), ("ZYXC", (3, 20, 30, 2)), ("YXT", (8, 9, 7))]
)
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_tiff_reads_channels_last_arrays(tmp_path, rewrite_image, create_noise, axes, shape, compression):
    stack, path = create_noise(shape, "uint16"), tmp_path / "a.tif"
    tifffile.imwrite(path, stack, metadata={"axes": axes}, compression=compression)
    frames = list(read_frames(path))
    np.testing.assert_array_equal([frame.pixels for frame in frames], stack.reshape(-1, *shape[-3:]))
    assert not frames[0].rgb
    np.testing.assert_array_equal(tifffile.imread(rewrite_image(path, change=flip_rows)), np.flip(stack, -3))


@pytest.mark.parametrize("truncate", [False, True])
def test_imagej_keeps_luts_labels_and_calibration(tmp_path, rewrite_image, create_noise, truncate):
    stack, path = create_noise((3, 2, 20, 30), "uint16"), tmp_path / "a.tif"
    luts = [create_noise((3, 256), seed=seed) for seed in (1, 2)]
    metadata = {"axes": "ZCYX", "LUTs": luts, "Labels": list("abcdeµ"), "spacing": 0.5, "unit": "um"}
    tifffile.imwrite(path, stack, imagej=True, resolution=(4, 4), metadata=metadata, truncate=truncate)
    with (
        tifffile.TiffFile(rewrite_image(path, change=flip_rows)) as output,
        tifffile.TiffFile(path) as original,
    ):
        np.testing.assert_array_equal(output.asarray(), stack[:, :, ::-1])
        np.testing.assert_equal(output.imagej_metadata, original.imagej_metadata)
        assert output.imagej_metadata["Labels"][-1] == "µ"
        assert output.pages.first.resolution == (4, 4)


@pytest.mark.parametrize("settings", [{"truncate": True}, {"volumetric": True, "tile": (2, 16, 16)}])
def test_tiff_patches_stack_in_one_page(tmp_path, rewrite_image, create_noise, settings):
    stack, path = create_noise((5, 20, 30), "int16"), tmp_path / "a.tif"
    tifffile.imwrite(path, stack, **settings)
    np.testing.assert_array_equal(tifffile.imread(rewrite_image(path, change=flip_rows)), stack[:, ::-1])


def test_tiff_keeps_series_and_pyramid_levels(tmp_path, rewrite_image, create_noise):
    slide, label, path = create_noise((64, 96, 3)), create_noise((2, 9, 7), "float32"), tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(path) as writer:
        writer.write(slide, subifds=1, tile=(32, 32), compression="lzw")
        writer.write(slide[::2, ::2], subfiletype=1, tile=(32, 32), compression="lzw")
        writer.write(label, metadata={"axes": "ZYX"})
    assert len(list(read_frames(path))) == 3
    with tifffile.TiffFile(rewrite_image(path, change=flip_rows)) as output:
        np.testing.assert_array_equal(output.series[0].asarray(), slide[::-1])
        np.testing.assert_array_equal(output.series[0].levels[1].asarray(), slide[::2, ::2][::-1])
        np.testing.assert_array_equal(output.series[1].asarray(), label[:, ::-1])


def test_ome_xml_refers_to_outputs(tmp_path, rewrite_image, create_noise):
    xml = '<?xml?><OME Name="µ"><UUID FileName="a&amp;.ome.tif"/><UUID FileName="b.ome.tif"/></OME>'
    path = tmp_path / "a&.ome.tif"
    tifffile.imwrite(path, create_noise((8, 9)), description=xml.encode(), metadata=None, ome=False)
    sibling = rewrite_image(path, tmp_path / "a&.denoised.ome.tif")
    assert tifffile.tiffcomment(sibling) == xml.replace(".ome.tif", ".denoised.ome.tif")
    assert tifffile.tiffcomment(rewrite_image(path, tmp_path / "mirror" / path.name)) == xml


@pytest.mark.parametrize("chunks", [{"rowsperstrip": 64}, {"rowsperstrip": 7}])
def test_tiff_reallocates_compressed_segments(tmp_path, rewrite_image, create_noise, chunks):
    stack, path = create_noise((6, 64, 64), "uint16"), tmp_path / "a.tif"
    tifffile.imwrite(path, stack, compression="zlib", **chunks)
    flat = rewrite_image(path, tmp_path / "flat.tif", np.zeros_like)
    assert flat.stat().st_size < path.stat().st_size
    assert not tifffile.imread(flat).any()
    assert stack[0, 0].tobytes() not in flat.read_bytes()
    tifffile.imwrite(path, stack * 0, compression="zlib", **chunks)
    grown = rewrite_image(path, change=lambda pixels: stack[0, ..., None])
    np.testing.assert_array_equal(tifffile.imread(grown), [stack[0]] * 6)


@pytest.mark.parametrize("mode", ["L", "RGB", "YCbCr", "CMYK"])
def test_tiff_keeps_libtiff_jpeg_compression(tmp_path, rewrite_image, create_gradient, mode):
    Image.fromarray(create_gradient()).convert(mode).save(path := tmp_path / "a.tif", compression="jpeg")
    with Image.open(path) as original, Image.open(rewrite_image(path, change=flip_rows)) as output:
        assert (output.mode, output.info["compression"]) == (original.mode, "jpeg")
        assert np.abs(np.asarray(output, int)[::-1] - np.asarray(original)).max() <= 3


def test_tiff_keeps_subsampled_jpeg_tiles(tmp_path, rewrite_image, create_gradient):
    tifffile.imwrite(path := tmp_path / "a.tif", create_gradient(), compression="jpeg", tile=(32, 32))
    with Image.open(rewrite_image(path, change=flip_rows)) as output:
        assert np.abs(np.asarray(output.convert("RGB"), int)[::-1] - create_gradient()).mean() < 1.5


def test_tiff_palette_becomes_rgb_with_tags(tmp_path, rewrite_image, create_noise):
    image, path = Image.fromarray(create_noise((20, 30, 3))).quantize(200), tmp_path / "a.tif"
    image.save(path, dpi=(300, 300), artist="Ada", tiffinfo={65000: "private", 34665: {34855: 6400}})
    with Image.open(rewrite_image(path, change=flip_rows)) as output:
        np.testing.assert_array_equal(output, np.asarray(image.convert("RGB"))[::-1])
        assert (output.info["dpi"], output.tag_v2[315], output.tag_v2[65000]) == (
            (300, 300),
            "Ada",
            "private",
        )
        assert output.getexif().get_ifd(34665) == {34855: 6400}


@pytest.mark.parametrize("imagej", [False, True])
def test_tiff_keeps_lookup_table(tmp_path, rewrite_image, create_noise, imagej):
    plane, green = create_noise((20, 30)), np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(path := tmp_path / "a.tif", plane, colormap=green, imagej=imagej)
    with tifffile.TiffFile(rewrite_image(path, change=flip_rows)) as output:
        np.testing.assert_array_equal(output.asarray(), plane[::-1])
        np.testing.assert_array_equal(output.pages.first.colormap, green)


def test_tiff_keeps_packed_samples(tmp_path, rewrite_image, create_noise):
    plane = create_noise((20, 30), "uint16") >> 4
    tifffile.imwrite(path := tmp_path / "a.tif", plane, bitspersample=12)
    with tifffile.TiffFile(rewrite_image(path, change=flip_rows)) as output:
        assert output.pages.first.bitspersample == 12
        np.testing.assert_array_equal(output.asarray(), plane[::-1])


def test_tiff_copies_bilevel_page(tmp_path, rewrite_image, create_noise):
    Image.fromarray(create_noise((20, 30)) > 127).save(path := tmp_path / "a.tif", compression="group4")
    assert rewrite_image(path).read_bytes() == path.read_bytes()


def test_tiff_inverts_miniswhite_only_in_conversions(tmp_path, rewrite_image, create_noise):
    tifffile.imwrite(path := tmp_path / "a.tif", plane := create_noise((20, 30)), photometric="miniswhite")
    np.testing.assert_array_equal(tifffile.imread(rewrite_image(path)), plane)
    np.testing.assert_array_equal(Image.open(rewrite_image(path, tmp_path / "a.png")), 255 - plane)


def test_tiff_classifies_samples(tmp_path, create_noise):
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path, create_noise((8, 9, 5)), photometric="rgb", extrasamples=["unspecified", "unassalpha"]
    )
    assert [(frame.rgb, frame.alpha) for frame in read_frames(path)] == [(True, (4,))]
    tifffile.imwrite(path, create_noise((8, 9, 3)), photometric="minisblack", planarconfig="contig")
    assert [(frame.rgb, frame.alpha) for frame in read_frames(path)] == [(False, ())]


@pytest.mark.parametrize(
    "settings", [{"imagej": True}, {"imagej": True, "truncate": True}, {"compression": "lzw"}]
)
@pytest.mark.parametrize("fraction", [0.3, 0.9])
def test_tiff_rejects_truncated_stack(tmp_path, create_noise, settings, fraction):
    tifffile.imwrite(path := tmp_path / "a.tif", create_noise((10, 30, 40)), **settings)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(FileError, match="truncated"):
        open_image(path)


def test_tiff_stops_at_ifd_cycle(tmp_path, create_noise):
    tifffile.imwrite(path := tmp_path / "a.tif", create_noise((2, 8, 9)))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        tiff.filehandle.write(struct.pack("<I", tiff.pages.first.offset))
    assert len(list(read_frames(path))) == 2


@pytest.mark.parametrize(
    ("dtype", "settings", "cause"),
    [("complex64", {}, "complex64"), ("uint8", {"photometric": "cielab"}, "CIELAB")],
)
def test_tiff_names_unsupported_pixel_type(tmp_path, dtype, settings, cause):
    tifffile.imwrite(
        path := tmp_path / "a.tif", np.zeros((8, 9, 3), dtype), **{"photometric": "rgb"} | settings
    )
    with pytest.raises(FileError, match=cause):
        open_image(path)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_tiff_streams_stack(tmp_path, rewrite_image, create_noise, compression):
    tifffile.imwrite(
        path := tmp_path / "a.tif", stack := create_noise((100, 300, 300), "uint16"), compression=compression
    )
    tracemalloc.start()
    rewrite_image(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stack.nbytes / 4


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("bigtiff", [False, True])
def test_tiff_tags_become_exif(tmp_path, rewrite_image, create_noise, byteorder, bigtiff):
    tags = [(274, "H", 1, 6, True), (315, "s", 0, "Zoë".encode(), True)]
    tifffile.imwrite(
        path := tmp_path / "a.tif", create_noise((8, 9)), byteorder=byteorder, bigtiff=bigtiff, extratags=tags
    )
    exif = Image.open(rewrite_image(path, tmp_path / "a.png")).getexif()
    assert (exif[274], exif[315].encode("latin-1").decode(), exif.get(270)) == (6, "Zoë", None)


def test_tiff_reads_bigtiff_exif_directories(tmp_path, rewrite_image, create_noise):
    Image.fromarray(create_noise((8, 9))).save(
        path := tmp_path / "a.tif", big_tiff=True, tiffinfo={34665: {34855: 800}}
    )
    assert Image.open(rewrite_image(path, tmp_path / "a.png")).getexif().get_ifd(34665) == {34855: 800}


@pytest.mark.parametrize(("axes", "shape"), [("ZYX", (4, 8, 9)), ("TCYX", (2, 3, 8, 9)), ("YXC", (8, 9, 4))])
def test_tiff_axes_override_rgb_photometric(tmp_path, create_noise, axes, shape):
    planar = "contig" if axes.endswith("C") else "separate"
    tifffile.imwrite(
        path := tmp_path / "a.tif",
        create_noise(shape),
        photometric="rgb",
        planarconfig=planar,
        metadata={"axes": axes},
    )
    assert {(frame.rgb, frame.alpha) for frame in read_frames(path)} == {(False, ())}


@pytest.mark.parametrize("description", ['{"shape": [5, 64, 64], "axes": "ZYX"}', '{"shape": "round"}', "{a"])
def test_tiff_ignores_mismatched_description(tmp_path, create_noise, description):
    Image.fromarray(create_noise((8, 9))).save(path := tmp_path / "a.tif", description=description)
    assert [frame.pixels.shape for frame in read_frames(path)] == [(8, 9, 1)]


@pytest.mark.parametrize("compression", [None, "zlib", "lzw"])
def test_tiff_rejects_false_size(tmp_path, create_noise, compression, monkeypatch):
    monkeypatch.setattr("tfwave.images.limits.get_available_memory", lambda: 2**40)
    tifffile.imwrite(path := tmp_path / "a.tif", create_noise((8, 9)), compression=compression, metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[name].overwrite(30000)
    with pytest.raises(FileError, match=r"claims 900,000,000 bytes of pixels, which .* cannot hold"):
        open_image(path)


@pytest.mark.parametrize("compression", ["zlib", "lzw", "zstd", "lzma", "packbits"])
def test_tiff_accepts_highest_compression_ratio(tmp_path, compression):
    tifffile.imwrite(
        path := tmp_path / "a.tif",
        np.zeros((1024, 2048), "uint8"),
        compression=compression,
        rowsperstrip=1024,
    )
    assert [frame.pixels.shape for frame in read_frames(path)] == [(1024, 2048, 1)]


def test_tiff_rejects_frame_larger_than_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("tfwave.images.limits.get_available_memory", lambda: 2**30)
    tiles = (None if index else np.ones((1024, 1024), "uint8") for index in range(900))
    tifffile.imwrite(
        path := tmp_path / "a.tif", tiles, shape=(30000, 30000), dtype="uint8", tile=(1024, 1024)
    )
    with pytest.raises(FileError, match=r"30000 x 30000 pixels needs 2\.5 GiB of memory, but 1\.0 GiB"):
        open_image(path)


@pytest.mark.parametrize(("text", "expected"), [("-9999", -9999), ("0", 0), ("nan", None), ("none", None)])
def test_geotiff_nodata_reaches_frame(tmp_path, text, expected):
    tifffile.imwrite(
        path := tmp_path / "a.tif", np.ones((8, 9), "int16"), extratags=[(42113, "s", 0, text, True)]
    )
    assert [frame.nodata for frame in read_frames(path)] == [expected]


def test_tiff_cfa_tags_reach_frame(tmp_path, rewrite_image, create_noise):
    tags = [
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (1, 0, 2, 1)),
        (50714, 5, 1, (257, 2)),
        (50717, "H", 1, 4095),
    ]
    tifffile.imwrite(
        path := tmp_path / "a.tif", create_noise((8, 10), "uint16"), photometric="cfa", extratags=tags
    )
    for file in (path, rewrite_image(path, change=np.float32, dtype=np.dtype("float32"))):
        assert [frame.mosaic for frame in read_frames(file)] == [Mosaic(("GR", "BG"), (128.5,), 4095)]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_tiff_copies_depth_map(tmp_path, rewrite_image, create_noise, dtype):
    plane, notes = create_noise((8, 9)), []
    with tifffile.TiffWriter(path := tmp_path / "a.tif", shaped=False) as writer:
        writer.write(plane, extratags=[(42113, "s", 0, "7", True)])
        writer.write(plane, photometric="depth_map")
    output = rewrite_image(
        path, change=lambda pixels: pixels[::-1].astype(dtype), notes=notes, dtype=np.dtype(dtype)
    )
    np.testing.assert_array_equal(tifffile.imread(output, key=0), plane[::-1].astype(dtype), strict=True)
    np.testing.assert_array_equal(tifffile.imread(output, key=1), plane, strict=True)
    assert notes == ["copied the masks and depth maps"]
    with pytest.raises(FileError, match="nodata"):
        rewrite_image(path, tmp_path / "a.png")


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_tiff_copies_palette_thumbnail(tmp_path, rewrite_image, create_noise, dtype):
    plane, colormap, notes = create_noise((8, 9)), create_noise((3, 256), "uint16"), []
    with tifffile.TiffWriter(path := tmp_path / "a.tif", shaped=False) as writer:
        writer.write(plane)
        writer.write(plane[::2, ::2], colormap=colormap, subfiletype=1)
    output = rewrite_image(
        path, change=lambda pixels: pixels.astype(dtype), notes=notes, dtype=np.dtype(dtype)
    )
    assert notes == ["copied a thumbnail"]
    if dtype == "uint8":
        assert output.read_bytes() == path.read_bytes()
    else:
        np.testing.assert_array_equal(tifffile.imread(output, key=1), (colormap >> 8).T[plane[::2, ::2]])


def test_exif_tag_types_survive_tiff_conversions(tmp_path, rewrite_image, create_noise):
    # A positive ExposureBiasValue is signed, and a UserComment is UNDEFINED, which Pillow would not infer.
    entries = struct.pack("<HHHIIHHI4sI", 2, 37380, 10, 1, 56, 37510, 7, 4, b"text", 0)
    exif = b"II*\0" + struct.pack("<IHHHIII", 8, 1, 34665, 4, 1, 26, 0) + entries + struct.pack("<ii", 1, 3)
    Image.fromarray(create_noise((8, 9))).save(path := tmp_path / "a.png", exif=exif)
    converted = rewrite_image(path, tmp_path / "a.tif")
    transcoded = rewrite_image(converted, tmp_path / "b.tif", np.uint16, dtype=np.dtype("uint16"))
    with open_image(rewrite_image(transcoded, tmp_path / "b.png")) as source:
        directory = read_exif_directories(io.BytesIO(source.metadata.exif))[34665]
    assert directory.tagtype == {37380: 10, 37510: 7}
    assert (directory[37380], directory[37510]) == (Fraction(1, 3), b"text")
