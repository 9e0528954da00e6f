import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfwave.images import FileError, ReadOptions, open_image, read_frames

fits = pytest.importorskip("astropy.io.fits")

DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]


def flip_rows(pixels):
    return pixels[::-1]


@given(shape=st.lists(st.integers(1, 9), min_size=2, max_size=4), dtype=st.sampled_from(DTYPES))
def test_fits_round_trip_keeps_values_and_header(tmp_path_factory, rewrite_image, create_noise, shape, dtype):
    cube, path = create_noise(shape, dtype), tmp_path_factory.mktemp("fits") / "a.fits"
    fits.writeto(path, cube, fits.Header({"CRVAL1": 83.6, "OBJECT": "M1"}))
    np.testing.assert_array_equal(np.reshape([f.pixels for f in read_frames(path)], shape), cube, strict=True)
    assert rewrite_image(path).read_bytes() == path.read_bytes()
    np.testing.assert_array_equal(fits.getdata(rewrite_image(path, change=flip_rows)), np.flip(cube, -2))


def test_fits_keeps_scaling_and_blank(tmp_path, rewrite_image):
    hdu, path = fits.PrimaryHDU(np.array([[-32768, -32767, 0, 32767]], np.int16)), tmp_path / "a.fits"
    hdu.header.update(BSCALE=0.25, BZERO=100, BLANK=-32768)
    hdu.writeto(path)
    (frame,) = read_frames(path)
    np.testing.assert_array_equal(frame.pixels.ravel(), [np.nan, -8091.75, 100, 8291.75])
    for step, stored in [(1, [-32768, -32763, 4, 32767]), (-1, [-32768, -32767, -4, 32763])]:
        output = rewrite_image(path, change=lambda pixels, step=step: pixels + step)
        assert fits.getdata(output, do_not_scale_image_data=True).ravel().tolist() == stored


def test_fits_copies_tables_and_unnamed_extensions(tmp_path, rewrite_image, create_noise):
    image, flags, path = create_noise((9, 8), "float32"), create_noise((9, 8), "int16"), tmp_path / "a.fits"
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1, 2])])
    hdus = [
        fits.ImageHDU(image, name="SCI"),
        table,
        fits.ImageHDU(flags, name="DQ"),
        fits.ImageHDU(flags[0]),
    ]
    fits.HDUList([fits.PrimaryHDU(), *hdus, fits.ImageHDU(flags)]).writeto(path, checksum=True)
    with fits.open(rewrite_image(path, change=flip_rows)) as output:
        output.verify("exception")
        np.testing.assert_array_equal(output["SCI"].data, image[::-1])
        np.testing.assert_array_equal(output["DQ"].data, flags)
        np.testing.assert_array_equal(output[4].data, flags[0])
        np.testing.assert_array_equal(output[5].data, flags)
        assert output[2].data["flux"].tolist() == [1, 2]
        valid, absent = 1, 2
        assert [hdu.verify_checksum() for hdu in output] == [valid, absent, valid, valid, valid, valid]


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float32"])
def test_fits_expands_tile_compression(tmp_path, rewrite_image, create_noise, dtype):
    path = tmp_path / "a.fits.fz"
    fits.CompImageHDU(create_noise((2, 30, 40), dtype), fits.Header({"OBJECT": "M1"})).writeto(path)
    with fits.open(rewrite_image(path, change=flip_rows)) as output:
        output.verify("exception")
        np.testing.assert_array_equal(output[1].data, fits.getdata(path)[:, ::-1])
        assert output[1].header["OBJECT"] == "M1"


def test_fits_keeps_bayer_mosaic(tmp_path, rewrite_image):
    mosaic, path = np.tile(np.array([[1, 2], [3, 4]], np.uint16), (4, 5))[:-1], tmp_path / "a.fit"
    fits.writeto(path, mosaic, fits.Header({"BAYERPAT": "RGGB"}))
    assert [frame.mosaic.pattern for frame in read_frames(path)] == [("RG", "GB")]
    np.testing.assert_array_equal(
        fits.getdata(rewrite_image(path, change=lambda pixels: pixels * 2)), mosaic * 2
    )
    with pytest.raises(FileError, match="color filter array"):
        rewrite_image(path, tmp_path / "a.tif")


@pytest.mark.parametrize("dtype", ["int8", "uint16", "float16"])
def test_fits_converts_from_and_to_tiff(tmp_path, rewrite_image, create_noise, dtype):
    import tifffile

    tifffile.imwrite(path := tmp_path / "a.tif", stack := create_noise((5, 8, 9), dtype))
    np.testing.assert_array_equal(fits.getdata(cube := rewrite_image(path, tmp_path / "a.fits")), stack)
    np.testing.assert_array_equal(tifffile.imread(rewrite_image(cube, tmp_path / "b.tif")), stack)


def test_fits_rejects_file_without_images(tmp_path):
    fits.writeto(path := tmp_path / "a.fits", np.arange(9.0))
    with pytest.raises(FileError, match="no image"):
        open_image(path)


ANCILLARY_NAMES = [
    "INVVAR",
    "MASKBITS",
    "BADPIX",
    "NOISE",
    "STDDEV",
    "PSF",
    "EXPMAP",
    "WHTMAP",
    "SCI_ERR",
    "FOO",
]


@pytest.mark.parametrize(
    ("names", "extensions", "expected"),
    [
        ([*ANCILLARY_NAMES, "sci", "SCI"], (), ["SCI", "SCI"]),
        (["CCD1", "CCD2", "CCD1_MASK", "DET1.SCI", "DET1.RMS"], (), ["CCD1", "CCD2", "DET1.SCI"]),
        (["VARIANCE", "M42", "FOO"], (), ["M42"]),
        (["SCI", "FOO", "VAR"], ("foo", "3"), ["FOO", "VAR"]),
        (["SCI", "FOO"], ("all",), ["SCI", "FOO"]),
    ],
)
def test_fits_changes_only_selected_extensions(
    tmp_path, rewrite_image, create_noise, names, extensions, expected
):
    image, notes = create_noise((4, 5), "float32"), []
    fits.HDUList([fits.PrimaryHDU(), *(fits.ImageHDU(image, name=name) for name in names)]).writeto(
        path := tmp_path / "a.fits"
    )
    with fits.open(rewrite_image(path, None, flip_rows, ReadOptions(extensions), notes)) as output:
        assert [hdu.name for hdu in output[1:] if not np.array_equal(hdu.data, image)] == expected
    copied = ", ".join(name for name in names if name.upper() not in expected)
    assert notes == ([f"copied {copied} unchanged"] if copied else [])


def test_fits_rejects_selection_without_images(tmp_path):
    fits.writeto(path := tmp_path / "a.fits", np.ones((4, 5)), fits.Header({"EXTTYPE": "VARIANCE"}))
    with pytest.raises(FileError, match="no science image; select extensions from 0 PRIMARY"):
        open_image(path)
    with pytest.raises(FileError, match="no image extension SCI"):
        open_image(path, ReadOptions(("0", "SCI")))


def test_fits_reads_and_writes_gzip(tmp_path, rewrite_image, create_noise):
    fits.writeto(path := tmp_path / "a.fits", create_noise((2, 40, 50), "int16"))
    (compressed := tmp_path / "b.fits.gz").write_bytes(gzip.compress(path.read_bytes()))
    expected = rewrite_image(path, change=flip_rows).read_bytes()
    assert (
        gzip.decompress(rewrite_image(compressed, tmp_path / "c.FITS.GZ", flip_rows).read_bytes()) == expected
    )
    assert rewrite_image(compressed, tmp_path / "c.fits", flip_rows).read_bytes() == expected
    compressed.write_bytes(compressed.read_bytes()[:-100])
    with pytest.raises(FileError, match="truncated"):
        open_image(compressed)


@pytest.mark.parametrize("hdu_type", [fits.PrimaryHDU, fits.CompImageHDU])
@pytest.mark.parametrize(("old", "new", "scale"), [("uint16", "float32", 0.25), ("uint8", "uint16", 257)])
def test_fits_changes_dtype_and_records_provenance(
    tmp_path, rewrite_image, create_noise, hdu_type, old, new, scale
):
    cube, provenance = create_noise((2, 9, 8), old), "tfwave 1.0 model=é\nEND " + "setting=value " * 300
    hdu_type(cube, fits.Header({"OBJECT": "M1", "HISTORY": "calibrated"})).writeto(
        path := tmp_path / "a.fits"
    )
    output = rewrite_image(
        path, change=lambda pixels: pixels.astype(new) * scale, dtype=np.dtype(new), provenance=provenance
    )
    with fits.open(output) as hdus:
        hdus.verify("exception")
        assert (hdus[-1].data.dtype.name, hdus[-1].header["OBJECT"]) == (new, "M1")
        np.testing.assert_array_equal(hdus[-1].data, cube.astype(new) * scale)
        assert (
            " ".join(hdus[-1].header["HISTORY"])
            == r"calibrated tfwave 1.0 model=\xe9\nEND" + " setting=value" * 300
        )


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ({"BAYERPAT": "gbrg"}, ("GB", "RG")),
        ({"BAYERPAT": "RGGB", "XBAYROFF": 1}, ("GR", "BG")),
        ({"BAYERPAT": "RGGB", "ROWORDER": "BOTTOM-UP"}, ("GB", "RG")),
        (
            {"BAYERPAT": "GGRGGBGGBGGRBRGRBGGGBGGRGGRGGBRBGBRG"},
            ("GGRGGB", "GGBGGR", "BRGRBG", "GGBGGR", "GGRGGB", "RBGBRG"),
        ),
        ({"BAYERPAT": "NONE"}, None),
    ],
)
def test_fits_reads_cfa_pattern(tmp_path, cards, expected):
    fits.writeto(path := tmp_path / "a.fits", np.ones((12, 12)), fits.Header(cards))
    (frame,) = read_frames(path)
    assert (frame.mosaic and frame.mosaic.pattern) == expected


@pytest.mark.parametrize(
    ("length", "kind", "has_neighbors"),
    [
        (5, "", True),
        (5, "TIME", True),
        (3, "UTC", True),
        (3, "", False),
        (5, "WAVE-LOG", False),
        (4, "STOKES", False),
    ],
)
def test_fits_neighbors_never_cross_channels(tmp_path, length, kind, has_neighbors):
    fits.writeto(path := tmp_path / "a.fits", np.ones((length, 4, 5)), fits.Header({"CTYPE3": kind}))
    positions = [frame.position for frame in read_frames(path)]
    assert [position.indices for position in positions] == [(index,) for index in range(length)]
    assert (positions[0].find_neighbor_axis() is not None) == has_neighbors


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ({"ZNAXIS3": 2000000000}, "2,000,000,000 tiles, but the file holds 2"),
        ({"ZNAXIS3": 2000000000, "ZTILE3": 1000000000}, "cannot hold"),
        ({"NAXIS2": 2000000000}, "truncated"),
        ({"ZNAXIS": 2000000000}, "invalid ZNAXIS"),
        ({"TFIELDS": 2000000000}, "invalid TFIELDS"),
        ({"PCOUNT": -2896}, "invalid PCOUNT"),
    ],
)
def test_fits_rejects_false_header(tmp_path, create_noise, cards, cause):
    fits.CompImageHDU(create_noise((2, 9, 8), "int16"), tile_shape=(1, 9, 8)).writeto(
        path := tmp_path / "a.fits"
    )
    content = bytearray(path.read_bytes())
    for keyword, value in cards.items():
        offset = content.index(f"{keyword:8}=".encode(), 2880)
        content[offset : offset + 80] = fits.Card(keyword, value).image.encode()
    path.write_bytes(content)
    with pytest.raises(FileError, match=cause):
        open_image(path)
