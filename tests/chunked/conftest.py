import numpy as np
import pytest
from skimage import data

AXIS_TYPES = {"t": "time", "c": "channel"}


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(0, 4000, (40, 2, 9, 12), np.uint16)


@pytest.fixture(scope="session")
def movie():
    """A drifting TCYX scene with a cut and a rising noise level, so that every plane's statistics differ."""
    planes = [data.camera()[100 + 200 * (index > 6) :, 200 + index :][:40, :48] for index in range(11)]
    clean = np.stack([planes, planes[::-1]], axis=1) * 20.0 + 5000
    sigmas = np.linspace(100, 700, 11)[:, None, None, None]
    return np.random.default_rng(0).normal(clean, sigmas).astype("uint16")


@pytest.fixture
def write_store(tmp_path):
    """Return a function that writes an OME-Zarr image with two levels, the second subsampled in Y and X."""
    zarr = pytest.importorskip("zarr", reason="needs the 'zarr' extra")

    def write(pixels, axes="tcyx", version="0.5", name="in.ome.zarr", attributes=None, **options):
        zarr_format = 3 if version == "0.5" else 2
        group = zarr.open_group(tmp_path / name, mode="w", zarr_format=zarr_format)
        options.setdefault("chunks", [{"t": 8, "z": 8, "c": 1}.get(axis, 16) for axis in axes])
        options |= {"dimension_names": list(axes)} if zarr_format == 3 else {}
        datasets = []
        for level, step in enumerate((1, 2)):
            group.create_array(str(level), data=pixels[..., ::step, ::step], **options)
            scale = [1.0] * (len(axes) - 2) + [0.65 * step] * 2
            datasets.append(
                {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale}]}
            )
        multiscale = {
            "axes": [{"name": axis, "type": AXIS_TYPES.get(axis, "space")} for axis in axes],
            "datasets": datasets,
        }
        if zarr_format == 3:
            group.attrs["ome"] = {"version": version, "multiscales": [multiscale], **(attributes or {})}
        else:
            group.attrs.update(multiscales=[multiscale | {"version": version}], **(attributes or {}))
        return tmp_path / name

    return write
