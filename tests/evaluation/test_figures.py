import io

import numpy as np
import pytest
from PIL import Image

from tfwave.evaluation import figures
from tfwave.evaluation.results import Series


def decode_png(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def find_color_rows(png, color):
    return np.nonzero((decode_png(png) == list(bytes.fromhex(color[1:]))).all(axis=-1))[0]


@pytest.mark.parametrize("chart", [figures.plot_psnr_against_time, figures.plot_psnr_against_sigma])
def test_chart_orders_scores_with_any_label(chart):
    series = [Series(r"$\nope$", [1], [20]), Series("_模型", [2], [30]), Series("published", [1], [25], True)]
    png = chart(series, "title")
    assert find_color_rows(png, figures.COLORS[0]).max() > find_color_rows(png, figures.COLORS[1]).max() + 200


def test_select_crop_origins_finds_detail():
    clean = np.zeros((200, 300, 1), np.float32)
    clean[120:180, 200:260] = np.random.default_rng(0).random((60, 60, 1))
    (top, left), (plain_top, plain_left) = figures._select_crop_origins(clean, 60)
    assert (top, left) == pytest.approx((120, 200), abs=1)
    assert not clean[plain_top : plain_top + 60, plain_left : plain_left + 60].any()


@pytest.mark.parametrize("shape", [(11, 11, 1), (13, 90, 3)])
@pytest.mark.slow
def test_image_figures_accept_small_images_and_many_methods(shape):
    image = np.random.default_rng(0).normal(0.5, 1, shape)
    few, many = ({f"{'long/' * 20}{i}": image for i in range(count)} for count in (1, 7))
    for draw in (lambda images: figures.plot_zoomed_crops(image, images), figures.plot_wavelet_subbands):
        assert decode_png(draw(many)).size > 2 * decode_png(draw(few)).size
