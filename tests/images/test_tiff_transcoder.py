import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

FLOAT32, UINT16 = np.dtype("float32"), np.dtype("uint16")
TO_FLOAT = {"change": lambda pixels: pixels + np.float32(0.25), "dtype": FLOAT32}


@given(
    layout=st.sampled_from(
        [("YX", (18, 20)), ("TCYX", (5, 2, 18, 20)), ("ZYXS", (2, 18, 20, 3)), ("ZSYX", (2, 3, 18, 20))]
    ),
    settings=st.sampled_from(
        [{}, {"compression": "lzw", "predictor": True}, {"tile": (16, 16)}, {"bigtiff": True}]
    ),
    byteorder=st.sampled_from("<>"),
    ome=st.booleans(),
)
def test_transcoder_keeps_axes_and_tags(
    tmp_path_factory, rewrite_image, create_noise, layout, settings, byteorder, ome
):
    (axes, shape), path = layout, tmp_path_factory.mktemp("tiff") / "a.tif"
    tags = [
        (315, "s", 0, "Zoë".encode(), False),
        (33550, "d", 3, (1.5, 2, 0), False),
        (286, 5, 1, (5, 2), False),
    ]
    tifffile.imwrite(
        path,
        stack := create_noise(shape, "uint16"),
        photometric="rgb" if "S" in axes else "minisblack",
        planarconfig="separate" if "SY" in axes else None,
        metadata={"axes": axes},
        resolution=(3, 7),
        resolutionunit="centimeter",
        extratags=tags,
        byteorder=byteorder,
        ome=ome,
        **settings,
    )
    with tifffile.TiffFile(rewrite_image(path, **TO_FLOAT)) as output, tifffile.TiffFile(path) as original:
        assert (output.series[0].axes, output.is_ome) == (axes, ome)
        np.testing.assert_array_equal(output.asarray(), stack + np.float32(0.25), strict=True)
        for code in (315, 33550, 286, 282, 283, 296, 259, 322):
            assert output.pages[-1].aspage().tags.valueof(code) == original.pages[-1].aspage().tags.valueof(
                code
            )
        assert not ome or 'Type="float"' in output.ome_metadata


@pytest.mark.parametrize(
    ("axes", "shape", "settings"),
    [
        ("ZYXC", (2, 6, 7, 5), {}),
        ("YXC", (6, 7, 4), {}),
        ("TYX", (5, 6, 7), {"truncate": True}),
        ("ZYX", (5, 16, 16), {"volumetric": True, "tile": (2, 16, 16)}),
    ],
)
def test_transcoder_keeps_shape_of_unusual_page_layouts(
    tmp_path, rewrite_image, create_noise, axes, shape, settings
):
    tifffile.imwrite(
        path := tmp_path / "a.tif", stack := create_noise(shape), metadata={"axes": axes}, **settings
    )
    np.testing.assert_array_equal(tifffile.imread(rewrite_image(path, **TO_FLOAT)), stack + 0.25)


@pytest.mark.parametrize("is_over_4gb", [False, True])
@pytest.mark.parametrize(("dtype", "scale"), [(FLOAT32, 1), (UINT16, 257)])
def test_transcoder_keeps_imagej_hyperstack(
    tmp_path, rewrite_image, create_noise, monkeypatch, is_over_4gb, dtype, scale
):
    if is_over_4gb:
        monkeypatch.setattr("tfwave.images.codecs.tiff.tags.MAX_CLASSIC_BYTES", 0)
    stack, path = create_noise((3, 2, 20, 30)), tmp_path / "a.tif"
    metadata = {"axes": "ZCYX", "Labels": list("abcdeµ"), "spacing": 0.5, "Ranges": (0, 9, 1, 200), "max": 9}
    tifffile.imwrite(path, stack, imagej=True, resolution=(4, 4), metadata=metadata)
    output_path = rewrite_image(
        path, change=lambda pixels: pixels.astype(dtype) * scale, dtype=dtype, provenance="tfwave 1.0"
    )
    with tifffile.TiffFile(output_path) as output, tifffile.TiffFile(path) as original:
        np.testing.assert_array_equal(output.asarray(), stack.astype(dtype) * scale, strict=True)
        ranges = {"Ranges": tuple(scale * value for value in metadata["Ranges"]), "max": 9 * scale}
        assert output.imagej_metadata == original.imagej_metadata | ranges
        assert (output.series[0].axes, output.pages.first.resolution) == ("ZCYX", (4, 4))
        assert (len(output.pages), output.is_bigtiff) == (1 if is_over_4gb else 6, False)
        assert output.pages.first.tags["ImageHistory"].value == "tfwave 1.0"
        # ImageJ reads every frame at a fixed stride from the first.
        offset = output.pages.first.dataoffsets[0]
        assert output_path.read_bytes()[offset:].startswith(output.asarray().tobytes())


def test_transcoder_keeps_rational_tags_and_subifds(tmp_path, rewrite_image, create_noise):
    indices, colormap = create_noise((32, 32)), create_noise((3, 256), "uint16")
    tags = [(318, 5, 2, (3127, 10000, 3290, 10000), True), (286, 5, 1, (5, 2), True)]
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(indices, colormap=colormap, extratags=tags, subifds=1)
        writer.write(indices[::2, ::2], colormap=colormap)
    with tifffile.TiffFile(rewrite_image(path)) as output:
        (page,) = output.pages
        assert [page.tags[tag[0]].value for tag in tags] == [tag[3] for tag in tags]
        np.testing.assert_array_equal(page.pages[0].asarray(), (colormap >> 8).T[indices[::2, ::2]])


def test_transcoder_keeps_ome_pyramid(tmp_path, rewrite_image, create_noise):
    stack = create_noise((2, 32, 48))
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as writer:
        writer.write(stack, subifds=1, metadata={"axes": "CYX", "Channel": {"Name": ["DAPI", "µ"]}})
        writer.write(stack[:, ::2, ::2], subfiletype=1)
    with tifffile.TiffFile(rewrite_image(path, **TO_FLOAT)) as output:
        np.testing.assert_array_equal(output.series[0].levels[1].asarray(), stack[:, ::2, ::2] + 0.25)
        assert 'Name="µ"' in output.ome_metadata


def test_transcoder_keeps_units_of_packed_samples(tmp_path, rewrite_image, create_noise):
    tifffile.imwrite(
        path := tmp_path / "a.tif", plane := create_noise((8, 10), "uint16") >> 4, bitspersample=12
    )
    np.testing.assert_allclose(
        tifffile.imread(rewrite_image(path, change=np.float32, dtype=FLOAT32)), plane, atol=0.04
    )


@pytest.mark.parametrize(
    "settings", [{}, {"imagej": True}, {"ome": True}, {"bigtiff": True, "byteorder": ">"}]
)
@pytest.mark.parametrize("options", [{}, TO_FLOAT])
def test_provenance_accumulates_in_history_and_ome(tmp_path, rewrite_image, create_noise, settings, options):
    tifffile.imwrite(
        path := tmp_path / "a.tif", stack := create_noise((5, 8, 9)), metadata={"axes": "ZYX"}, **settings
    )
    first = rewrite_image(path, tmp_path / "b.tif", provenance="tfwave <first>", **options)
    with tifffile.TiffFile(rewrite_image(first, provenance="tfwave & second")) as output:
        assert output.pages.first.tags["ImageHistory"].value == "tfwave <first>\ntfwave & second"
        assert (output.series[0].axes, len(output.pages)) == ("ZYX", 5)
        np.testing.assert_array_equal(np.floor(output.asarray()), stack)
        if output.is_ome:
            ome = tifffile.xml2dict(output.ome_metadata)["OME"]
            comments = {
                item["ID"]: item["Value"] for item in ome["StructuredAnnotations"]["CommentAnnotation"]
            }
            assert [comments[item["ID"]] for item in ome["Image"]["AnnotationRef"]] == [
                "tfwave <first>",
                "tfwave & second",
            ]
