"""`POST /denoise`."""

import io
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import requests
import tifffile
from PIL import Image
from typer.testing import CliRunner

import tfwave
from benchmarks.workflows import post_with_curl
from tests.sample_images import photograph, with_noise
from tests.serving.polling import wait_for_version, wait_until
from tfwave import batch
from tfwave.cli import build_app
from tfwave.serving import Server, limits

pytestmark = pytest.mark.slow

PIXELS = (with_noise(photograph(72, 96)).clip(0, 1) * 255).astype("uint8")


def encode_image(format="png", pixels=PIXELS, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def write_input(path):
    if path.suffix == ".tif":
        stack = np.stack([with_noise(photograph(40, 48, gray=True), seed=seed) for seed in range(6)])
        tifffile.imwrite(path, (stack.clip(0, 1) * 4000).astype("uint16"), metadata={"axes": "TYX"})
    else:
        exif = Image.Exif()
        exif[0x010F] = "Maker"
        Image.fromarray(PIXELS).save(path, exif=exif)


@pytest.fixture
def post(preset_server):
    return lambda body, **query: requests.post(f"{preset_server.rest_url}/denoise", body, params=query)


@pytest.fixture
def upload_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "uploads").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("a.jpg", {"quality": 70, "strength": 0.5}),
        ("a.png", {"format": "tif", "dtype": "float32", "noise_scale": 2, "chroma_strength": 0.5}),
        ("a.webp", {}),
        ("a.ome.tif", {}),
        ("a.tif", {"axes": "zyx", "neighbors": "z"}),
        ("a.tif", {"neighbors": "none", "mosaic": "rggb"}),
    ],
)
def test_denoise_returns_same_bytes_as_command(post, tmp_path, name, query):
    write_input(path := tmp_path / name)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in query.items()]
    assert CliRunner().invoke(build_app(), ["denoise", str(path), *flags]).exit_code == 0
    (expected,) = tmp_path.glob("a.denoised.*")
    response = post(path.read_bytes(), name=name, **query)
    assert response.content == expected.read_bytes()
    assert response.headers["Content-Disposition"] == f"attachment; filename*=UTF-8''{expected.name}"


def test_curl_returns_same_bytes_as_command(preset_server, tmp_path):
    write_input(path := tmp_path / "a.jpg")
    assert CliRunner().invoke(build_app(), ["denoise", str(path)]).exit_code == 0
    content = post_with_curl(preset_server.rest_url, path)
    assert content == (tmp_path / "a.denoised.jpg").read_bytes()
    assert Image.open(io.BytesIO(content)).getexif()[0x010F] == "Maker"


def test_denoise_reports_type_and_sigma(post):
    response = post(encode_image(), name="mislabeled.html")
    assert response.headers["Content-Type"] == "image/png"
    assert float(response.headers["Tfwave-Noise-Sigma"]) == pytest.approx(25, rel=0.2)
    np.testing.assert_array_equal(Image.open(io.BytesIO(response.content)), tfwave.denoise(PIXELS))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("../../a.png", "a.denoised.png"),
        ("C:\\photos\\A.PNG", "A.denoised.PNG"),
        ("a\r\nSet-Cookie: b.png", "a__Set-Cookie_ b.denoised.png"),
        ("星 100%.png", "星 100%.denoised.png"),
    ],
)
def test_denoise_treats_name_as_text(post, upload_directory, name, expected):
    response = post(encode_image(), name=name)
    assert unquote(response.headers["Content-Disposition"].partition("''")[2]) == expected
    assert list(upload_directory.parent.rglob("*")) == [upload_directory]


@pytest.mark.parametrize(
    ("body", "query", "message"),
    [
        (b"", {}, "the file is empty"),
        (b"text", {}, "not an image"),
        (encode_image()[:500], {}, ""),
        (encode_image(pixels=np.zeros((1000, 1001), "uint8")), {}, "max_pixels=1000000"),
        (encode_image(), {"strength": 2}, "strength"),
        (encode_image(), {"strength": "nan"}, "strength"),
        (encode_image(), {"quality": 0}, "quality"),
        (encode_image(), {"format": "../png"}, "writable format"),
        (encode_image(), {"model": "other"}, "'model': unknown"),
        (encode_image(), {"name": ".."}, "file name"),
        (encode_image(), {"name": "a" * 300}, "file name"),
    ],
    ids=lambda value: f"{len(value)} bytes" if isinstance(value, bytes) else None,
)
def test_denoise_rejects_invalid_request(post, upload_directory, body, query, message):
    response = post(body, **query)
    assert response.status_code == 400
    assert message in response.json()["error"]
    assert str(upload_directory) not in response.text
    assert not list(upload_directory.iterdir())


def test_denoise_explains_form_upload(preset_server):
    response = requests.post(f"{preset_server.rest_url}/denoise", files={"file": encode_image()})
    assert "--data-binary" in response.json()["error"]


def test_denoise_rejects_oversized_body(post, preset_server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    assert post(encode_image()).status_code == 413
    assert post(iter([encode_image()])).status_code == 413
    with socket.create_connection(("127.0.0.1", urlsplit(preset_server.rest_url).port), 10) as connection:
        headers = "Host: localhost\r\nContent-Length: 1001\r\nExpect: 100-continue"
        connection.sendall(f"POST /denoise HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_denoise_never_reads_companion_files(post, tmp_path):
    """OME-XML can place planes in other files, which here would be the server's."""
    private_path = tmp_path / "private.tif"
    tifffile.imwrite(private_path, np.full((32, 32), 222, "uint8"))
    description = f"""<?xml version="1.0"?>
    <OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:1"><Image ID="Image:0">
    <Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8"
        SizeX="32" SizeY="32" SizeZ="1" SizeC="1" SizeT="2">
    <Channel ID="Channel:0" SamplesPerPixel="1"/>
    <TiffData FirstT="0" IFD="0" PlaneCount="1"><UUID FileName="a.ome.tif">urn:uuid:1</UUID></TiffData>
    <TiffData FirstT="1" IFD="0" PlaneCount="1"><UUID FileName="{private_path}">urn:uuid:2</UUID></TiffData>
    </Pixels></Image></OME>"""
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, np.full((32, 32), 11, "uint8"), description=description, metadata=None)
    assert tifffile.imread(path).max() == 222
    response = post(path.read_bytes(), name=path.name)
    with tifffile.TiffFile(io.BytesIO(response.content), is_ome=False) as result:
        assert [page.asarray().max() for page in result.pages] == [11]


def test_denoise_shares_queue_and_stops_after_disconnect(publish_fake_export, tmp_path, monkeypatch):
    entered, cancelled = threading.Event(), threading.Event()

    def denoise_until_cancelled(*arguments, progress, preview):
        entered.set()
        try:
            wait_until(lambda: progress(0))
        except tfwave.errors.TfwaveError:
            cancelled.set()
            raise

    with Server(publish_fake_export(tmp_path, 1), port=0, rest_port=0, queue=1) as server:
        url, body = f"{server.rest_url}/denoise", encode_image()
        with (
            monkeypatch.context() as patch,
            socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection,
        ):
            patch.setattr(batch, "denoise_file", denoise_until_cancelled)
            head = f"POST /denoise HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall(head.encode() + body)
            assert entered.wait(30)
            assert requests.post(url, body).status_code == 503
        assert cancelled.wait(30)
        wait_until(lambda: requests.post(url, body).ok)


def test_denoise_keeps_one_version_per_file(publish_fake_export, tmp_path, monkeypatch):
    entered, swapped, denoise_file = threading.Event(), threading.Event(), batch.denoise_file

    def denoise_after_swap(*arguments, **options):
        entered.set()
        assert swapped.wait(30)
        return denoise_file(*arguments, **options)

    monkeypatch.setattr(batch, "denoise_file", denoise_after_swap)
    publish_fake_export(tmp_path, 1, tile=lambda tiles: tiles)
    with Server(tmp_path, port=0, rest_port=0, poll_seconds=0.02) as server, ThreadPoolExecutor() as pool:
        url = f"{server.rest_url}/denoise"
        first = pool.submit(requests.post, url, encode_image())
        assert entered.wait(30)
        publish_fake_export(tmp_path, 2, tile=lambda tiles: tiles / 2)
        wait_for_version(server, 2)
        swapped.set()
        responses = first.result(), requests.post(url, encode_image())
    assert [response.headers["Tfwave-Model-Version"] for response in responses] == ["1", "2"]
    is_unchanged = [np.array_equal(Image.open(io.BytesIO(r.content)), PIXELS) for r in responses]
    assert is_unchanged == [True, False]
