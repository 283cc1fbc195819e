"""Writes one small detection set in each format."""

import json
from xml.sax.saxutils import escape

import numpy as np
import yaml
from PIL import Image

from tf_gridmix.sensitivity.analysis import analyze_evaluation
from tf_gridmix.sensitivity.evaluation import evaluate_detections
from tf_gridmix.sensitivity.inputs import AnalysisOptions

WIDTH, HEIGHT = 80, 50
CLASSES = ["café", "<b>x</b>"]
# Image, class, corners.
BOXES = [("a_01", 0, (4, 5, 24, 25)), ("a_01", 1, (40, 10, 70, 40)), ("b.2", 1, (10, 20, 30, 45))]
NAMES = ["a_01", "b.2", "empty"]
DETECTIONS = [
    (*BOXES[0], 0.9),
    (*BOXES[2], 0.8),
    ("a_01", 0, (40, 10, 70, 40), 0.7),
    ("empty", 1, (1, 1, 9, 9), 0.6),
]


def write_images(directory, boxes=BOXES, names=NAMES):
    """Write black images, whose boxes are filled with 60, 120, 180 and so on."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        pixels = np.zeros((HEIGHT, WIDTH, 3), "uint8")
        for number, (image, _, (left, top, right, bottom)) in enumerate(boxes):
            if image == name:
                pixels[top:bottom, left:right] = 60 * (number % 4 + 1)
        Image.fromarray(pixels).save(directory / f"{name}.png")
    return directory


def build_coco(boxes=BOXES, names=NAMES, first_id=0):
    annotations = [
        {
            "id": number,
            "image_id": names.index(image) + first_id,
            "category_id": label + first_id,
            "bbox": [left, top, right - left, bottom - top],
            **({"score": score[0]} if score else {}),
        }
        for number, (image, label, (left, top, right, bottom), *score) in enumerate(boxes)
    ]
    return {
        "images": [
            {"id": i, "file_name": f"{n}.png", "width": WIDTH, "height": HEIGHT}
            for i, n in enumerate(names, first_id)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(CLASSES, first_id)],
        "annotations": annotations,
    }


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")
    return path


def write_voc(directory, boxes=BOXES, names=NAMES):
    """Write one file for each image, with 1-based and inclusive corners."""
    directory.mkdir(parents=True)
    for name in names:
        objects = "".join(
            "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>".format(
                escape(CLASSES[label]), *np.add(corners, [1, 1, 0, 0])
            )
            for image, label, corners in boxes
            if image == name
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        (directory / f"{name}.xml").write_text(
            f"<annotation><filename>stale.jpg</filename>{size}{objects}</annotation>", "utf-8"
        )
    return directory


def write_yolo(directory, boxes=BOXES, names=NAMES):
    directory.mkdir(parents=True)
    (directory.parent / "data.yaml").write_text(yaml.safe_dump({"names": CLASSES}))
    for name in names:
        rows = [
            [
                label,
                (left + right) / 2 / WIDTH,
                (top + bottom) / 2 / HEIGHT,
                (right - left) / WIDTH,
                (bottom - top) / HEIGHT,
                *score,
            ]
            for image, label, (left, top, right, bottom), *score in boxes
            if image == name
        ]
        (directory / f"{name}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return directory


def replace_text(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_bytes(text.replace(old, new).encode())


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_csv(path, boxes=BOXES):
    """Write the columns of the TensorFlow Object Detection API, and a score if the boxes have one."""
    rows = [
        ["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "score"][: 5 + len(boxes[0])]
    ]
    rows += [
        [f"{image}.png", WIDTH, HEIGHT, CLASSES[label], *box, *score] for image, label, box, *score in boxes
    ]
    return write_text(path, "".join(",".join(map(str, row)) + "\n" for row in rows))


def write_cvat(path, boxes=BOXES, names=NAMES):
    images = [
        f'<image name="{name}.png" width="{WIDTH}" height="{HEIGHT}">'
        + "".join(
            '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(escape(CLASSES[label]), *corners)
            for image, label, corners in boxes
            if image == name
        )
        + "</image>"
        for name in names
    ]
    return write_text(path, f"<annotations><version>1.1</version>{''.join(images)}</annotations>")


def build_entries(boxes=DETECTIONS, names=NAMES, convert=np.array):
    """Return a dict of `boxes`, `labels` and `scores` for each image, as torchvision does."""
    rows_by_image = [[row for row in boxes if row[0] == name] for name in names]
    return [
        {
            key: convert([row[index] for row in rows])
            for index, key in enumerate(("labels", "boxes", "scores"), 1)
        }
        for rows in rows_by_image
    ]


def generate_boxes(image_count=12, seed=0):
    """Return image names, and two boxes for each at random positions: one of each class."""
    names, random, boxes = [f"frame_{i:02}" for i in range(image_count)], np.random.default_rng(seed), []
    for name in names:
        for label, (x, y, width, height) in enumerate(
            random.integers((8, 18, 6, 10), (24, 30, 14, 20), (2, 4)).tolist()
        ):
            boxes.append((name, label, (x + 40 * label, y, x + 40 * label + width, y + height)))
    return names, boxes


def evaluate_sources(images, truth, predictions, baseline=None, **options):
    sources = {"truth": truth, "predictions": predictions} | ({"baseline": baseline} if baseline else {})
    return evaluate_detections(images, sources, AnalysisOptions(**options), verbose=False)


def analyze_sources(*sources, **options):
    """Return the results of the analysis, without writing a report."""
    return analyze_evaluation(evaluate_sources(*sources, **options))


def get_brightness(results):
    return [ends[0] for ends in results["features"]["brightness"]["range"] if ends]


def assert_clean(results):
    """Assert the results of `DETECTIONS` against `BOXES`."""
    assert (results["boxes"], results["hits"], results["precision"]) == (3, 2, 0.5)
    assert {name: entry["hits"] for name, entry in results["classes"].items()} == {"café": 1, "<b>x</b>": 1}
    assert get_brightness(results) == [60, 120, 180]
