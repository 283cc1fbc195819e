"""The command, on images built to give ModelArts' published tables."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from detection_sets import DETECTIONS, HEIGHT, WIDTH, build_coco, write_images, write_json
from PIL import Image, ImageColor

import tf_gridmix as gm
from tf_gridmix.cli.main import main
from tf_gridmix.reports.missed_boxes import draw_crop
from tf_gridmix.sensitivity import measurement

BEFORE, AFTER, BY_AREA = [25, 27, 29, 25, 30], [29, 30, 30, 30, 31], [18, 27, 30, 30, 31]


def create_hit_mask(hits):
    return np.concatenate([np.arange(31) < count for count in hits])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root, names = tmp_path_factory.mktemp("published"), [f"<i>{i}" for i in range(155)]
    (root / "images").mkdir()
    by_size = np.empty(155, int)  # The first model's misses, spread over the sizes as BY_AREA has them.
    by_size[np.argsort(create_hit_mask(BEFORE), kind="stable")] = np.argsort(
        create_hit_mask(BY_AREA), kind="stable"
    )
    boxes = [
        (name, 1, (40 - w, 25 - w / 2, 40 + w, 25 + w / 2))
        for name, w in zip(names, 8 + by_size / 8, strict=True)
    ]
    for level, name in enumerate(names):
        Image.new("RGB", (WIDTH, HEIGHT), (level + 20,) * 3).save(root / "images" / f"{name}.png")
    write_json(root / "truth.json", build_coco(boxes, names))
    for name, hits in (("before", BEFORE), ("after", AFTER)):
        write_json(
            root / f"{name}.json",
            build_coco(
                [(*b, 0.9) for b, hit in zip(boxes, create_hit_mask(hits), strict=True) if hit], names
            ),
        )
    write_json(
        root / "everything.json",
        build_coco([(name, label, c, 0.9) for name, _, c in boxes for label in (0, 1, 1)], names),
    )
    return root


def build_arguments(directory, predictions, out):
    paths = {
        "images": directory / "images",
        "truth": directory / "truth.json",
        "predictions": directory / predictions,
        "out": out,
    }
    return ["sensitivity", *(f"--{key}={path}" for key, path in paths.items())]


def test_the_published_tables(directory, tmp_path, capsys):
    rows = {}
    for name in ("after", "before"):
        assert main(build_arguments(directory, f"{name}.json", tmp_path)) == 0
        rows[name] = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()[:12] if line}
    assert "0.0658" in rows["before"]["brightness"] and "within chance" in rows["before"]["brightness"]
    assert "0.0204" in rows["after"]["brightness"] and "within chance" in rows["after"]["brightness"]
    assert "0.1546" in rows["before"]["area"] and "significant" in rows["before"]["area"]

    features = json.loads((tmp_path / "results.json").read_text())["features"]
    assert (features["brightness"]["hits"], features["area"]["hits"]) == (BEFORE, BY_AREA)
    assert features["brightness"]["chance"] == pytest.approx(0.050, abs=0.002)
    assert features["brightness"]["p_value"] == pytest.approx(0.20, abs=0.04)
    assert [name for name, feature in features.items() if feature["remedy"]] == ["area"]
    assert features["overlap"]["recall"][1:] == [None] * 4 and features["overlap"]["sensitivity"] is None

    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;x&lt;/b&gt; in &lt;i&gt;" in page and "<b>" not in page and "<i>" not in page
    assert "worst area bucket" in page and "://" not in page


def test_before_and_after(directory, tmp_path):
    def compute_change(name):
        paths = [directory / file for file in ("images", "truth.json", f"{name}.json", "before.json")]
        return gm.sensitivity_report(*paths, out=tmp_path)["change"]

    better = compute_change("after")
    assert better["recall"]["change"] == pytest.approx(14 / 155) and better["recall"]["significant"]
    assert better["recall"]["interval"] == pytest.approx([0.045, 0.135], abs=0.01)
    assert better["features"]["brightness"]["change"] == pytest.approx(0.0204 - 0.0658, abs=1e-4)
    assert not better["features"]["brightness"]["significant"]
    assert compute_change("everything")["precision"]["after"] == pytest.approx(1 / 3)
    assert compute_change("before")["recall"]["interval"] == [0, 0]


def test_a_wrong_declared_size_is_refused_before_the_other_images_are_read(directory, tmp_path, monkeypatch):
    truth, measured, measure = (
        json.loads((directory / "truth.json").read_bytes()),
        [],
        measurement._measure_image,
    )
    truth["images"][0]["width"] += 7
    write_json(tmp_path / "truth.json", truth)
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    monkeypatch.setattr(
        measurement,
        "_measure_image",
        lambda image_boxes: measured.append(image_boxes) or measure(image_boxes),
    )
    with pytest.raises(ValueError, match="is 80x50 pixels, but its size in the truth is 87x50"):
        gm.sensitivity_report(
            directory / "images", tmp_path / "truth.json", directory / "after.json", out=tmp_path
        )
    assert len(measured) < 50


def test_a_name_outside_the_terminals_encoding_is_escaped(tmp_path, monkeypatch):
    write_images(tmp_path / "images")
    write_json(tmp_path / "truth.json", build_coco())
    write_json(tmp_path / "found.json", build_coco(DETECTIONS))
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(build_arguments(tmp_path, "found.json", tmp_path / "café")) == 0
    assert rb"caf\xe9" in terminal.buffer.getvalue()


def test_the_command_does_not_load_keras(directory, tmp_path):
    code = "import sys; from tf_gridmix.cli.main import main; "
    code += "sys.exit(main(sys.argv[1:]) or 'keras' in sys.modules)"
    assert (
        subprocess.run(
            [sys.executable, "-c", code, *build_arguments(directory, "after.json", tmp_path)]
        ).returncode
        == 0
    )


def test_box_table_and_page_show_outcomes(tmp_path):
    names = ["=SUM(1)", "007", "3"]
    truth = {"boxes": [[[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]]], "labels": [[0, 1, 2]]}
    predictions = {"boxes": [[[0, 0, 10, 8], [20, 0, 30, 10]]], "labels": [[0, 0]], "scores": [[0.9, 0.7]]}
    report = gm.sensitivity_report(np.full((1, 20, 60), 90), truth, predictions, names=names, out=tmp_path)
    with (tmp_path / "boxes.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [
        [row[key] for key in ("class", "score", "predicted_class", "iou", "outcome")] for row in rows
    ] == [
        ["'=SUM(1)", "0.9", "'=SUM(1)", "0.8", "hit"],
        ["'007", "0.7", "'=SUM(1)", "1.0", "wrong_class"],
        ["3", "", "", "", "no_detection"],
    ]
    assert [float(rows[1][key]) for key in ("xmin", "ymax", "brightness", "aspect_ratio")] == [20, 10, 90, 1]
    assert report["features"]["brightness"]["outcomes"]["wrong_class"] == [1, 0, 0, 0, 0]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "wrong_class (=SUM(1), score 0.70, IoU 1.00)" in page and "(100 pixels)" in page


def test_crop_shows_both_boxes_in_their_surroundings():
    image = Image.new("RGB", (400, 300), "black")
    crop = np.asarray(draw_crop(image, np.array([100.0, 100, 175, 175]), np.array([110.0, 90, 200, 150])))
    for colour, expected in (("#00e050", [37, 37, 112, 112]), ("#ff30ff", [47, 27, 137, 87])):
        rows, columns = np.nonzero((crop == ImageColor.getrgb(colour)).all(-1))
        assert [columns.min(), rows.min(), columns.max(), rows.max()] == expected


def test_command_line_options_select_each_detectors_layout(tmp_path):
    write_images(tmp_path / "images")
    write_json(tmp_path / "truth.json", build_coco())
    renamed = json.loads(json.dumps(build_coco(DETECTIONS)).replace("caf", "bar"))
    write_json(tmp_path / "baseline.json", renamed)
    for row in renamed["annotations"]:
        row["score"] *= 100
    write_json(tmp_path / "percent.json", renamed)
    options = [f"--baseline={tmp_path / 'baseline.json'}", "--score-scale", "percent", "probability"]
    assert (
        main([*build_arguments(tmp_path, "percent.json", tmp_path), *options, "--class-map", "baré=café"])
        == 0
    )
    results = json.loads((tmp_path / "results.json").read_bytes())
    assert (results["hits"], results["baseline"]["hits"]) == (2, 2)
