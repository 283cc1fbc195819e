import io

import numpy as np
import pytest
from detection_sets import build_coco, write_images, write_json
from PIL import Image

import tf_gridmix as gm
from tf_gridmix.commands import preview


def test_boxes_follow_the_crop_and_are_drawn(tmp_path, monkeypatch):
    images, truth = write_images(tmp_path / "images"), write_json(tmp_path / "truth.json", build_coco())
    batches, draw_gallery = {}, preview.draw_gallery
    monkeypatch.setattr(
        preview, "draw_gallery", lambda drawn, names: batches.update(drawn) or draw_gallery(drawn, names)
    )
    pixels = np.asarray(Image.open(io.BytesIO(gm.preview(images, annotations=truth).png)))
    assert ((pixels[..., :2].min(-1) > 200) & (pixels[..., 2] < 50)).any()  # Yellow; the images are grey.
    original = batches["Original"]
    left, top, right, bottom = original["bounding_boxes"]["boxes"][1, 0].round().astype(int)
    is_object = original["images"][1, ..., 0] > 90
    assert is_object[top:bottom, left:right].mean() > 0.98 and is_object.sum() == pytest.approx(
        (right - left) * (bottom - top), rel=0.03
    )
    assert batches["GridMix"]["bounding_boxes"]["boxes"].shape == (2, 4, 4)
    with pytest.raises(ValueError, match="one directory"):
        gm.preview(annotations=truth)
