"""The page at `/`, in Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import tfwave
from tests.sample_images import photograph, with_noise

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]

PIXELS = (with_noise(photograph(72, 96)).clip(0, 1) * 255).astype("uint8")
DROP_FILE = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser, preset_server):
    errors = []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(preset_server.rest_url)
        yield page
    assert not errors


def encode_png():
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "png")
    return file.getvalue()


def download_result(page):
    expect(page.locator("#result")).to_have_attribute("aria-busy", "false")
    with page.expect_download() as download:
        page.click("#download")
    return download.value.suggested_filename, np.asarray(Image.open(download.value.path()))


def test_page_denoises_compares_and_downloads(page):
    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": encode_png()})
    name, pixels = download_result(page)
    assert name == "a.denoised.png"
    np.testing.assert_array_equal(pixels, tfwave.denoise(PIXELS))
    assert float(page.inner_text("#sigma")) == pytest.approx(25, rel=0.2)
    expect(page.locator("img.after")).to_have_js_property("naturalWidth", 96)

    page.fill(".stage input", "25")
    page.get_by_role("button", name="1:1").click()
    page.fill("[name=strength]", "0.5")
    np.testing.assert_array_equal(download_result(page)[1], tfwave.denoise(PIXELS, strength=0.5))
    expect(page.locator("img.before")).to_have_css("clip-path", "inset(0px 75% 0px 0px)")
    expect(page.get_by_role("button", name="1:1")).to_have_attribute("aria-pressed", "true")

    page.fill("[name=chroma_strength]", "1")
    page.fill("[name=noise_scale]", "2")
    expected = tfwave.denoise(PIXELS, strength=0.5, chroma_strength=1, noise_scale=2)
    np.testing.assert_array_equal(download_result(page)[1], expected)


def test_page_shows_dropped_name_and_errors_as_text(page):
    name = "<i>&amp;'.png"
    page.evaluate(DROP_FILE, [name, list(encode_png())])
    expect(page.locator("#download")).to_have_text("Download _i_&amp;'.denoised.png")
    expect(page.locator("#name")).to_have_text(name)
    page.evaluate(DROP_FILE, [name, list(b"text")])
    expect(page.locator("#status")).to_contain_text(f"{name}: not an image")
    assert page.locator("i, #download").count() == 0
