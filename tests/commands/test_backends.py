"""`compare`, `tune` and `preview` on whichever backend is set."""

import keras
import numpy as np
import tiny
from PIL import Image

import tf_gridmix as gm


def test_compare_and_tune_on_arrays(tmp_path):
    data, options = tiny.make_arrays(), {"epochs": 8, "batch_size": 16, "model": tiny.build_model}
    sweep = gm.tune(data, "gridmix:learning_rate=0.01", trials=1, out=tmp_path / "sweep", **options)
    result = gm.compare(data, "dropblock", seeds=1, tuned=[sweep.folder], out=tmp_path / "compare", **options)
    assert [run["method"] for run in result["runs"] if run["test_accuracy"] > 0.9] == ["dropblock", "gridmix"]
    assert result["runs"][0]["backend"] == keras.config.backend()


def test_preview_draws_the_users_image(tmp_path):
    Image.new("RGB", (30, 50), (255, 0, 255)).save(tmp_path / "$a^$.png")
    gm.preview([tmp_path / "$a^$.png"], out=tmp_path / "out" / "preview.png")
    pixels = np.asarray(Image.open(tmp_path / "out" / "preview.png"))
    assert 0.1 < (pixels == (255, 0, 255)).all(-1).mean() < 0.4
