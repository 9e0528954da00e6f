import pytest

import ablations
from tfwave.models import MWDCNN


def test_variants_accumulate_removals():
    rows = dict(ablations.iter_variants())
    last = MWDCNN(1, 4, **rows["... and layer 8"]["model"])
    assert [layer.name for layer in last.layers] == ["head", "rdb0", "tail"]


@pytest.mark.slow
def test_main_trains_and_prints_table(images, tmp_path, capsys):
    directories = ["--data", images / "clean", "--test", images / "clean", "--out", tmp_path]
    sizes = ["--steps", 300, "--batch", 4, "--patch", 16, "--width", 8, "--rate", 0.002, "--only", 16]
    ablations.main([str(word) for word in directories + sizes])
    label, score, *_ = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert label == "... and layer 8"
    assert float(score) > 22  # The input has about 21 dB.
