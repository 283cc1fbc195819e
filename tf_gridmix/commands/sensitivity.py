"""`sensitivity`: the analysis, saved with its report."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data.annotations.class_names import ClassNames
from ..sensitivity.evaluation import Evaluation, evaluate_detections
from ..sensitivity.inputs import AnalysisOptions, PerDetector

if TYPE_CHECKING:
    from ..reports.page import Result


def sensitivity_report(
    images: Any,
    truth: Any,
    predictions: Any,
    baseline: Any = None,
    *,
    iou: float = 0.5,
    score: float = 0.5,
    names: ClassNames | None = None,
    box_format: str | None = None,
    prediction_names: ClassNames | None = None,
    class_map: Mapping[str, str] | None = None,
    prediction_format: PerDetector[str] = None,
    class_offset: PerDetector[int] = None,
    score_column: PerDetector[str] = None,
    score_scale: PerDetector[str] = None,
    image_ids: PerDetector[str] = None,
    missing_images: str | None = None,
    stored_frame: str | None = None,
    out: str | Path | None = None,
    verbose: bool = True,
) -> Result:
    """Report which boxes a detector misses and why, by brightness and five other features.

    The options from `prediction_format` to `image_ids` take one value, or a pair for the predictions and
    the baseline. Each defaults to the format's convention; if another value matches far more boxes, an
    error names it.

    Args:
        images: A directory, a list of paths, Pillow images, or `(H, W[, C])` or `(C, H, W)` arrays from 0
            to 255 or from 0 to 1.
        truth: COCO JSON, CSV, Pascal VOC or CVAT XML, YOLO text, or the root directory of such an export.
            In memory, a dict of `(B, N, 4)` `boxes` and `(B, N)` `labels`, ragged or padded with the label
            -1, or a list with such a dict for each image.
        predictions: COCO JSON, CSV or YOLO text with scores, or dicts like the truth's with `confidence` or
            `scores`, as keras-hub, torchvision and Hugging Face return them. A dict's `file_name` selects
            its image.
        baseline: Earlier predictions, for a paired before and after.
        iou: The overlap that counts as a hit.
        score: The lowest score that counts as a detection.
        names: The class names of numeric ids: a list, a mapping, a `data.yaml`, or a file with one name
            a line.
        box_format: Of boxes in memory, and of a table's `x` and `y` columns: `xyxy` (the default in memory),
            `yxyx`, `xywh` or `center_xywh`, in pixels or after `rel_`.
        prediction_names: Like `names`, for the predictions and the baseline alone.
        class_map: The true class name of each predicted name that differs.
        prediction_format: Like `box_format`, for predictions in any format.
        class_offset: The number to subtract from predicted class ids.
        score_column: `last` or `second`, in YOLO text.
        score_scale: `probability`, `percent` or `logit`.
        image_ids: Whether a COCO results list uses the `truth`'s image ids, or each file's `stem`.
        missing_images: Whether an image that the predictions omit had no detections (`empty`), or was not
            evaluated (`skip`).
        stored_frame: Which boxes ignore the EXIF orientation: `truth`, `predictions` or `both`.
        out: The directory for `results.json`, `boxes.csv` and `report.html`. An earlier analysis there is
            replaced.
        verbose: Whether to show progress.

    Returns:
        The content of `results.json`, which prints as a table and shows the report in a notebook.

    Example:
        >>> truth = {"boxes": [[[0, 0, 8, 8], [8, 8, 16, 16]]], "labels": [[0, 0]]}
        >>> predictions = {"boxes": [[[0, 0, 8, 7]]], "labels": [[0]], "confidence": [[0.9]]}
        >>> gm.sensitivity_report(np.zeros((1, 16, 16, 3)), truth, predictions)["recall"]
        0.5
    """
    sources = {"truth": truth, "predictions": predictions} | (
        {} if baseline is None else {"baseline": baseline}
    )
    options = AnalysisOptions(
        iou=iou,
        score=score,
        names=names,
        box_format=box_format,
        prediction_names=prediction_names,
        class_map=None if class_map is None else dict(class_map),
        prediction_format=prediction_format,
        class_offset=class_offset,
        score_column=score_column,
        score_scale=score_scale,
        image_ids=image_ids,
        missing_images=missing_images,
        stored_frame=stored_frame,
    )
    evaluation = evaluate_detections(images, sources, options, verbose, on_wait=_import_report_modules)
    paths = {
        key: str(x) if isinstance(x, str | Path) else "arrays"
        for key, x in {"images": images, **sources}.items()
    }
    return _write_report(evaluation, paths | options.to_settings(), out)


def _import_report_modules() -> None:
    """Load SciPy, statsmodels and Matplotlib. That takes seconds, so it overlaps the decoding of images."""
    for module in ("..sensitivity.analysis", "..reports.sensitivity", ".run_directory"):
        import_module(module, __package__)


def _write_report(evaluation: Evaluation, settings: dict[str, Any], out: str | Path | None) -> Result:
    from ..reports.box_table import write_box_table
    from ..reports.sensitivity import build_sensitivity_page
    from ..sensitivity.analysis import analyze_evaluation
    from ..utils.atomic import write_atomically
    from .run_directory import RunDirectory

    results = analyze_evaluation(evaluation)
    with RunDirectory(out, "sensitivity", Path(settings["images"]).name, settings, resume=False) as directory:
        directory.results.update(results)
        with write_atomically(directory.path / "boxes.csv") as path:
            write_box_table(path, evaluation)
        return directory.finish(build_sensitivity_page(directory.results, evaluation))
