"""`detector-study`: one detector, trained with several methods, through the sensitivity analysis."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.annotations.boxes import BOX_FORMATS, ReaderOptions
from ..data.annotations.class_names import ClassNames, resolve_class_names
from ..detection.dataset import DetectionData, load_detection_data
from ..detection.detector import MIN_SCORE
from ..detection.runs import METHODS, predict_boxes, train_detector
from ..reports.detector import build_study_page
from ..reports.page import Result
from ..training.device import Device
from ..training.summary import compute_paired_difference
from ..utils.atomic import write_atomically
from ..utils.progress import log_message
from ..utils.validation import validate_choice, validate_integer, validate_number
from .run_directory import RunDirectory, read_results, sanitize_file_name
from .sensitivity import sensitivity_report

COMMAND = "detector-study"


def detector_study(
    data: str | Path,
    *,
    methods: str | Sequence[str] = ("none", "dropblock"),
    epochs: int = 40,
    seeds: int = 3,
    image_size: int = 256,
    rate: float = 0.1,
    block_size: int = 3,
    score: float = 0.3,
    names: ClassNames | None = None,
    box_format: str | None = None,
    out: str | Path | None = None,
    verbose: bool = True,
) -> Result:
    """Train a small detector with each method, and compare their sensitivities on the test split.

    Finished runs in `out` are kept, so a later call can add methods or seeds. Each run's model, predictions
    and report are in `seed<N>/`.

    Args:
        data: A directory of images with annotations in any format that `sensitivity_report` reads. Splits
            come from VOC's lists, `data.yaml`, or the names of directories and files; without any, a fifth
            is held out.
        methods: A list, or one string with commas, of `none`, `dropblock`, `gridmix` (with its boxes) and
            `jitter` (of brightness). The others are compared with `none`.
        epochs: The length of a run.
        seeds: The number of runs of each method.
        image_size: The longer side of the detector's `(H, W, 3)` input.
        rate: DropBlock's rate at the end of its linear ramp.
        block_size: DropBlock's block, in cells of 8 and 16 input pixels.
        score: The lowest score that counts as a detection.
        names: The class names of numeric ids, as for `sensitivity_report`.
        box_format: Of a table's `x` and `y` columns: `xywh` or `center_xywh`.
        out: The directory for the results.
        verbose: Whether to show progress.

    Returns:
        The content of `results.json`, which prints as a table and shows the report in a notebook.

    Example:
        >>> directory = gm.sample_detection_set("shapes", count=10)
        >>> study = gm.detector_study(directory, epochs=1, seeds=1, image_size=32, verbose=False)
        >>> [run["method"] for run in study["runs"]]
        ['none', 'dropblock']
    """
    root, methods = Path(data), _parse_methods(methods)
    settings = {
        "epochs": validate_integer("epochs", epochs),
        "image_size": validate_integer("image_size", image_size, 32),
        "rate": validate_number("rate", rate, 0, 1),
        "block_size": validate_integer("block_size", block_size),
        "score": validate_number("score", score, MIN_SCORE, 1),
    }
    validate_integer("seeds", seeds)
    box_format = box_format and validate_choice("box_format", box_format, BOX_FORMATS)
    options, name = ReaderOptions(resolve_class_names(names), box_format=box_format), root.resolve().name
    device = Device.select_device()
    log_message(device.format_summary(), verbose)
    loaded = _load_data(root, options, settings, out, verbose)
    with RunDirectory(out, COMMAND, name, {"data": loaded.fingerprint, **settings}) as directory:
        results = directory.results
        _write_json(directory.path / "truth.json", loaded.to_coco())
        results["data"] = {"name": name, "train": len(loaded.train), "test": len(loaded.test)}
        results["notes"], runs = [loaded.split_note, *loaded.notes], results.setdefault("runs", [])
        finished = {(run["method"], run["seed"]) for run in runs}
        for seed in range(seeds):
            for method in (method for method in methods if (method, seed) not in finished):
                start, seed_directory = time.perf_counter(), directory.path / f"seed{seed}"
                network = train_detector(loaded, device, method, seed, settings, verbose)
                with write_atomically(seed_directory / f"{method}.keras") as path:
                    network.save(path)
                _write_json(seed_directory / f"{method}.json", predict_boxes(network, loaded))
                run = {
                    "method": method,
                    "seed": seed,
                    **_analyze_run(root, loaded, seed_directory, method, score),
                }
                runs.append(
                    run | {"seconds": round(time.perf_counter() - start, 2), "trained_on": device.describe()}
                )
                directory.save()
                log_message(
                    f"{method}, seed {seed}: recall {run['recall']:.1%} in {runs[-1]['seconds']:.0f} s",
                    verbose,
                )
        results["summary"] = _summarize_runs(runs)
        return directory.finish(build_study_page(results))


def _parse_methods(methods: str | Sequence[str]) -> list[str]:
    """Return the distinct methods in the order of `METHODS`, so that the baseline is trained first."""
    names = [name.strip().lower() for name in methods.split(",")] if isinstance(methods, str) else methods
    return sorted({validate_choice("methods", name, METHODS) for name in names or [""]}, key=METHODS.index)


def _load_data(
    root: Path, options: ReaderOptions, settings: dict[str, Any], out: str | Path | None, verbose: bool
) -> DetectionData:
    """Load the data, as release 0.1.0 read it if that is what a study with these settings was run on."""
    pattern = f"{COMMAND}-{sanitize_file_name(root.resolve().name)}-*"
    fingerprints = set()
    for path in [Path(out)] if out else Path("runs").glob(pattern):
        with contextlib.suppress(ValueError):  # `RunDirectory` reports an unreadable directory.
            if (stored := read_results(path, COMMAND)["settings"]).items() >= settings.items():
                fingerprints.add(stored["data"])
    data = load_detection_data(root, settings["image_size"], options, verbose)
    if not fingerprints or data.fingerprint in fingerprints:
        return data
    legacy = load_detection_data(
        root, settings["image_size"], dataclasses.replace(options, is_legacy=True), verbose
    )
    for candidate in (legacy, legacy.with_hashed_split()):
        if candidate.fingerprint in fingerprints:
            note = (
                "This study was started by release 0.1.0, so its files are read and split as they were then."
            )
            return dataclasses.replace(candidate, notes=[note])
    return data


def _write_json(path: Path, content: Any) -> None:
    with write_atomically(path) as partial:
        partial.write_text(json.dumps(content), "utf-8")


def _analyze_run(
    root: Path, data: DetectionData, seed_directory: Path, method: str, score: float
) -> dict[str, Any]:
    """Write one run's sensitivity report, against `none` if that has run, and return its main figures."""
    baseline = seed_directory / "none.json"
    report = sensitivity_report(
        root,
        seed_directory.parent / "truth.json",
        seed_directory / f"{method}.json",
        baseline if method != "none" and baseline.exists() else None,
        score=score,
        # The layout is known, so an untrained detector is not mistaken for a misread file.
        class_map=dict(zip(data.classes, data.classes, strict=True)),
        prediction_format="xywh",
        class_offset=0,
        image_ids="truth",
        missing_images="empty",
        out=seed_directory if method == "dropblock" else seed_directory / method,
        verbose=False,
    )
    return {key: report[key] for key in ("boxes", "hits", "recall", "precision", "outcomes", "features")}


def _list_measures(run: dict[str, Any]) -> dict[str, float | None]:
    features = run["features"]
    return {
        "recall": run["recall"],
        "precision": run["precision"],
        "recall in the darkest bucket": features["brightness"]["recall"][0],
        **{f"sensitivity to {name}": feature["sensitivity"] for name, feature in features.items()},
    }


def _summarize_runs(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Return each measure's mean for each method, and its differences from `none`, paired by seed."""
    values: dict[str, dict[str, dict[int, float]]] = {}
    for run in sorted(runs, key=lambda run: METHODS.index(run["method"])):
        for name, value in _list_measures(run).items():
            if value is not None:
                values.setdefault(name, {}).setdefault(run["method"], {})[run["seed"]] = value
    summary: dict[str, Any] = {}
    for name, by_method in values.items():
        differences = {
            method: compute_paired_difference(by_seed, by_method.get("none", {}), 1 / runs[0]["boxes"])
            for method, by_seed in by_method.items()
            if method != "none"
        }
        summary[name] = {
            method: float(np.mean(list(by_seed.values()))) for method, by_seed in by_method.items()
        }
        summary[name] |= {"differences": differences, "difference": differences.get("dropblock")}
    return summary
