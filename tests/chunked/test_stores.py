import shutil

import numpy as np
import pytest
from skimage.measure import block_reduce

from tests.chunked.fakes import FakeDenoiser
from tfwave import __version__
from tfwave.chunked import blocks, denoise_store, is_zarr_store, read_samples
from tfwave.errors import InputError

zarr = pytest.importorskip("zarr", reason="needs the 'zarr' extra")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.ome.zarr"


def read_array(path):
    return zarr.open_array(path, mode="r")[...]


def interrupt_run(store, output, settings):
    with pytest.raises(KeyboardInterrupt):
        denoise_store(store, output, FakeDenoiser(max_calls=4), settings)


@pytest.mark.parametrize(
    ("version", "options"),
    [
        ("0.5", {}),
        ("0.5", {"chunks": (5, 1, 4, 4), "shards": (20, 2, 8, 8)}),
        ("0.4", {"chunk_key_encoding": {"name": "v2", "separator": "/"}}),
    ],
)
def test_denoise_store_equals_eager_and_keeps_metadata(write_store, pixels, output, version, options):
    import yaozarrs

    store, fractions = write_store(pixels, version=version, **options), []
    denoise_store(store, output, FakeDenoiser(), {"model": "fake"}, progress=fractions.append)
    expected = FakeDenoiser()(pixels, "TCYX")
    assert np.array_equal(read_array(output / "0"), expected)
    downsampled = block_reduce(expected.astype(float), (1, 1, 2, 2), np.nanmean, np.nan)
    assert np.array_equal(read_array(output / "1"), np.rint(downsampled))
    source, target = zarr.open_group(store, mode="r"), zarr.open_group(output, mode="r")
    attributes = dict(target.attrs)
    provenance = attributes.pop("tfwave")
    assert (provenance["version"], provenance["settings"]) == (__version__, {"model": "fake"})
    assert attributes == dict(source.attrs)
    assert target["0"].metadata.to_dict() == source["0"].metadata.to_dict()
    assert sum(fractions) == pytest.approx(1)
    assert sorted(output.parent.iterdir()) == [store, output]
    yaozarrs.validate_zarr_store(output)


@pytest.mark.parametrize(("shape", "bins"), [((3, 4, 6), (2, 2, 2)), ((7, 3, 4), (1, 3, 3))])
def test_denoise_store_downsamples_to_existing_level_shape(write_store, pixels, output, shape, bins):
    store = write_store(pixels[:7, 0].astype("float32"), "zyx")
    zarr.create_array(store / "1", shape=shape, dtype="float32", overwrite=True)
    denoise_store(store, output, FakeDenoiser(), {})
    expected = block_reduce(read_array(output / "0"), bins, np.mean)[: shape[0], : shape[1]]
    assert read_array(output / "1") == pytest.approx(expected)


def test_denoise_store_bounds_block_size(write_store, pixels, output, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_BYTES", 10 * pixels[0, 0].nbytes)
    store, denoiser = write_store(pixels, chunks=(20, 2, 9, 12), shards=(40, 2, 9, 12)), FakeDenoiser()
    denoise_store(store, output, denoiser, {})
    assert read_array(output / "1")[:, :, :4] == pytest.approx(
        block_reduce(read_array(output / "0")[:, :, :8], (1, 1, 2, 2), np.mean), abs=0.5
    )
    assert max(shape[0] * shape[1] for shape in denoiser.shapes) <= 10 + 2 * 4
    assert np.array_equal(read_array(output / "0"), FakeDenoiser()(pixels, "TCYX"))


def test_denoise_store_denoises_each_field_and_copies_labels(write_store, pixels, output, tmp_path):
    plate = zarr.open_group(tmp_path / "plate", mode="w", attributes={"ome": {"plate": {"name": "screen"}}})
    plate.require_group("A/1/0")
    for field in (0, 1):
        write_store(pixels[:3] + field, name=f"plate/A/1/{field}")
    plate.require_group("A/1/0/labels").attrs["ome"] = {"labels": ["cells"]}
    write_store(pixels[:3] % 5, name="plate/A/1/0/labels/cells")
    denoise_store(tmp_path / "plate", output, FakeDenoiser(), {})
    for field in (0, 1):
        assert np.array_equal(
            read_array(output / f"A/1/{field}/0"), FakeDenoiser()(pixels[:3] + field, "TCYX")
        )
    assert np.array_equal(read_array(output / "A/1/0/labels/cells/0"), pixels[:3] % 5)
    assert zarr.open_group(output).attrs["ome"] == {"plate": {"name": "screen"}}


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Object at OME")
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_denoise_store_updates_metadata_for_new_dtype(write_store, pixels, output, version):
    omero = {"omero": {"channels": [{"window": {"start": 0, "end": 255}}]}}
    store = write_store(pixels[:2].astype("uint8"), version=version, attributes=omero)
    zarr.consolidate_metadata(store)
    (store / "OME").mkdir()
    (store / "OME/METADATA.ome.xml").write_text('<Pixels ID="Pixels:0" Type="uint8"/>')
    denoise_store(store, output, FakeDenoiser("uint16"), {})
    target = zarr.open_consolidated(output)
    assert target["1"].dtype == np.uint16
    assert target.attrs.get("ome", target.attrs)["omero"]["channels"][0]["window"]["end"] == 65535
    assert 'Type="uint16"' in (output / "OME/METADATA.ome.xml").read_text()


@pytest.mark.parametrize("damaged_count", [0, 1])
def test_denoise_store_resumes_after_interruption(write_store, pixels, output, damaged_count):
    store, denoiser = write_store(pixels), FakeDenoiser()
    interrupt_run(store, output, {})
    assert not output.exists()
    if damaged_count:
        next(output.parent.glob(".*/store/0/c/0/0/0/0")).write_bytes(b"truncated")
    result = denoise_store(store, output, denoiser, {})
    assert len(denoiser.shapes) == 2 + damaged_count
    assert str(result) == f"12 blocks, {4 - damaged_count} from an interrupted run"
    assert np.array_equal(read_array(output / "0"), FakeDenoiser()(pixels, "TCYX"))
    assert str(denoise_store(store, output, FakeDenoiser(max_calls=0), {})) == "already done"


@pytest.mark.parametrize("changed", ["settings", "input"])
def test_denoise_store_discards_blocks_of_another_run(write_store, pixels, output, changed):
    store = write_store(pixels)
    interrupt_run(store, output, {"strength": 1})
    if changed == "input":
        zarr.open_array(store / "0")[0] = 7
    result = denoise_store(store, output, FakeDenoiser(), {"strength": 1 if changed == "input" else 0.5})
    assert result.written_count == result.block_count
    assert sorted(output.parent.iterdir()) == [store, output]


def test_denoise_store_replaces_store_only_with_overwrite(write_store, pixels, output):
    store = write_store(pixels[:2])
    shutil.copytree(store, output)
    with pytest.raises(InputError, match="--overwrite"):
        denoise_store(store, output, FakeDenoiser(), {})
    with pytest.raises(KeyboardInterrupt):
        denoise_store(store, output, FakeDenoiser(max_calls=1), {}, overwrite=True)
    assert np.array_equal(read_array(output / "0"), pixels[:2])
    denoise_store(store, output, FakeDenoiser(), {}, overwrite=True)
    assert np.array_equal(read_array(output / "0"), FakeDenoiser()(pixels[:2], "TCYX"))


@pytest.mark.parametrize("name", ["in.ome.zarr", "in.ome.zarr/sub", ".", "documents"])
def test_denoise_store_never_replaces_input_or_other_directory(write_store, pixels, tmp_path, name):
    store = write_store(pixels[:2])
    (tmp_path / "documents" / "thesis").mkdir(parents=True)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=r"outside the input|not a Zarr store"):
        denoise_store(store, tmp_path / name, FakeDenoiser(), {}, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("length", "expected"), [(40, slice(17, 22)), (3, slice(0, 3)), (1, slice(0, 1))])
def test_read_samples_yields_central_window_of_each_channel(write_store, pixels, length, expected):
    samples = list(read_samples(write_store(pixels[:length]), FakeDenoiser()))
    actual = [[frame.pixels[..., 0] for frame in frames] for frames in samples]
    assert np.array_equal(actual, pixels[expected].swapaxes(0, 1))
    assert [frame.position.indices[0] for frame in samples[0]] == list(range(len(samples[0])))


def test_denoise_store_output_is_as_private_as_input(write_store, pixels, output):
    (store := write_store(pixels[:2])).chmod(0o700)
    denoise_store(store, output, FakeDenoiser(), {})
    assert output.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda store: shutil.rmtree(store / "1"), "not a valid OME-Zarr"),
        (lambda store: zarr.open_array(store / "1").resize((2, 2, 20, 20)), "and the shapes"),
        (lambda store: (store / "zarr.json").write_text("{"), "not an OME-Zarr group"),
        (lambda store: zarr.open_group(store).attrs.put({}), "contains no OME-Zarr image"),
        (lambda store: zarr.open_group(store).attrs.put({"ome": 5}), "not a valid OME-Zarr"),
        (lambda store: (store / "0/c/0/0/0/0").write_bytes(b"x"), r"cannot read \[0:4, 0:1, 0:9, 0:12\]"),
    ],
)
def test_denoise_store_rejects_invalid_input(write_store, pixels, output, damage, message):
    damage(store := write_store(pixels[:2]))
    assert is_zarr_store(store)
    with pytest.raises(InputError, match=message):
        denoise_store(store, output, FakeDenoiser(), {})
    assert not output.exists()
