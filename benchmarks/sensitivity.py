"""Time the sensitivity analysis on a generated set of COCO-val size, beside pycocotools and bare decoding.

python benchmarks/sensitivity.py [TIMES_THAT_SIZE]
"""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.datasets import load_sample_images
from timing import print_header, print_row

from tf_gridmix.sensitivity.inputs import AnalysisOptions, read_predictions, read_truth
from tf_gridmix.sensitivity.matching import match_boxes

SIZE = np.array([640, 480])


def sample_boxes(random, count):
    sides = np.minimum(
        SIZE * random.lognormal(-1.9, 0.9, (count, 1)) * random.uniform(0.7, 1.4, (count, 2)), SIZE
    )
    return np.hstack([random.random((count, 2)) * (SIZE - sides), sides])


def generate_dataset(root, scale):
    """Write photos of COCO's file size, with 7.2 boxes and 100 detections each, a third of one class."""
    random, images, boxes, detections = (
        np.random.default_rng(0),
        5000 * scale,
        36_000 * scale,
        500_000 * scale,
    )
    (root / "images").mkdir()
    photos = [Image.fromarray(photo).resize(SIZE.tolist()) for photo in load_sample_images().images]
    for number in range(images):
        path = root / "images" / f"{number:012}.jpg"
        if number < 200:
            photos[number % 2].rotate(number / 10, Image.Resampling.BICUBIC).save(path, quality=95)
        else:
            os.link(path.with_stem(f"{number % 200:012}"), path)
    popularity = random.exponential(size=images)
    image = random.choice(images, boxes, p=popularity / popularity.sum())
    label, truth = (
        np.where(random.random(boxes) < 0.3, 1, random.integers(1, 81, boxes)),
        sample_boxes(random, boxes),
    )
    source, near = random.integers(0, boxes, detections), random.random(detections) < 0.3
    jittered = truth[source] + random.normal(0, 0.12, (detections, 4)) * np.tile(truth[source, 2:], 2)
    detection_boxes = np.where(near[:, None], jittered, sample_boxes(random, detections))
    detection_image = np.where(near, image[source], random.integers(0, images, detections))

    def to_records(*columns, last):
        rows = zip(*(column.round(3).tolist() for column in columns), strict=True)
        return [dict(zip(("image_id", "category_id", "bbox", last), values, strict=True)) for values in rows]

    annotations = to_records(image, label, truth, (random.random(boxes) < 0.01).astype(int), last="iscrowd")
    content = {
        "images": [
            {"id": i, "file_name": f"{i:012}.jpg", "width": 640, "height": 480} for i in range(images)
        ],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(1, 81)],
        "annotations": [{"id": i, "area": 1, **box} for i, box in enumerate(annotations, 1)],
    }
    (root / "truth.json").write_text(json.dumps(content))
    scores = random.random(detections) ** np.where(near, 1, 6)
    (root / "detections.json").write_text(
        json.dumps(to_records(detection_image, label[source], detection_boxes, scores, last="score"))
    )


def time_call(function):
    start, result = time.perf_counter(), function()
    return time.perf_counter() - start, result


def decode_all(root):
    def decode_image(path):
        with Image.open(path) as image:
            image.load()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(decode_image, (root / "images").iterdir()))


def run_command(root):
    """Run the whole command, and return the sum of its processes' peak memory in MB."""
    paths = {"images": "images", "truth": "truth.json", "predictions": "detections.json", "out": "out"}
    arguments = [f"--{key}={root / name}" for key, name in paths.items()]
    process = psutil.Popen(
        [sys.executable, "-m", "tf_gridmix", "sensitivity", *arguments], stdout=subprocess.DEVNULL
    )
    peaks = {}
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, TypeError):  # A process may end at any moment.
            for part in [process, *process.children()]:
                peaks[part.pid] = int(
                    re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{part.pid}/status").read_text())[1]
                )
        time.sleep(0.1)
    assert process.returncode == 0
    return sum(peaks.values()) // 1024


def time_matching(root):
    """Time the matching of every detection, at any score, with the files already read."""
    sources, options = (
        {"truth": root / "truth.json", "predictions": root / "detections.json"},
        AnalysisOptions(),
    )
    truth = read_truth(root / "images", sources, options)
    detections = read_predictions(truth, sources, options)["predictions"].detections
    own_seconds, matches = time_call(lambda: match_boxes(truth.boxes, detections, 0.5))
    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCO(root / "truth.json")
        evaluation = COCOeval(reference, reference.loadRes(str(root / "detections.json")), "bbox")
        parameters = evaluation.params
        parameters.iouThrs, parameters.areaRng, parameters.maxDets = np.array([0.5]), [[0, 1e10]], [10**6]
        reference_seconds, _ = time_call(evaluation.evaluate)
    hits = sum(
        ((e["gtMatches"][0] > 0) & (e["gtIgnore"] == 0)).sum() for e in filter(None, evaluation.evalImgs)
    )
    assert hits == matches.is_correct.sum()
    return own_seconds, reference_seconds


def main(scale=1):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        with ProcessPoolExecutor(1) as pool:  # A separate process, whose memory is not counted.
            pool.submit(generate_dataset, root, scale).result()
        rounds = [
            (time_call(lambda: decode_all(root))[0], *time_call(lambda: run_command(root)))
            for _ in range(3 if scale == 1 else 1)
        ]
        decoding, whole, memory = np.median(rounds, 0)
        print_header(["Images", "Decoding, s", "Command, s", "Ratio", "Peak MB"])
        print_row(5000 * scale, decoding, whole, whole / decoding, int(memory))
        if scale == 1:
            own_seconds, reference_seconds = time_matching(root)
            print_header(["Matching, s", "pycocotools, s", "Ratio"])
            print_row(own_seconds, reference_seconds, reference_seconds / own_seconds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
