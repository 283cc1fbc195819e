"""The arguments of `sensitivity` and `detector-study`."""

import argparse
from collections.abc import Callable
from typing import Any

_NAMES_HELP = "class names for numeric ids: data.yaml, or one name a line"


class _StoreMapping(argparse.Action):
    """Collects `KEY=VALUE` arguments in a dict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if invalid := [value for value in values if "=" not in value]:
            raise argparse.ArgumentError(self, f"expected {self.metavar}, received {invalid[0]!r}")
        setattr(
            namespace, self.dest, getattr(namespace, self.dest, {}) | dict(x.split("=", 1) for x in values)
        )


def add_sensitivity_arguments(add: Callable[..., Any]) -> None:
    add("--images", required=True, metavar="DIR")
    add(
        "--truth",
        required=True,
        metavar="PATH",
        help="COCO, VOC, CVAT, YOLO or CSV files, or an export's root",
    )
    add("--predictions", required=True, metavar="PATH", help="COCO JSON, YOLO text or CSV, with scores")
    add("--baseline", metavar="PATH", help="earlier predictions, for a paired before and after")
    add("--iou", type=float, help="overlap that counts as a hit (default 0.5)")
    add("--score", type=float, help="lowest score that counts as a detection (default 0.5)")
    add("--names", metavar="FILE", help=_NAMES_HELP)
    add("--prediction-names", metavar="FILE", help="the same, for the predictions alone")
    add(
        "--class-map",
        nargs="+",
        action=_StoreMapping,
        metavar="PREDICTED=TRUE",
        help="rename predicted classes",
    )
    add("--box-format", metavar="FORMAT", help="of a table's x and y columns: xywh or center_xywh")
    add("--missing-images", metavar="MODE", help="images that the predictions omit: empty or skip")
    add(
        "--stored-frame",
        metavar="WHICH",
        help="boxes that ignore EXIF orientation: truth, predictions or both",
    )
    for flag, metavar, description in (
        ("--prediction-format", "FORMAT", "xyxy, xywh, center_xywh or yxyx, in pixels or after rel_"),
        ("--class-offset", "N", "the number to subtract from predicted class ids"),
        ("--score-column", "COLUMN", "in YOLO text: last or second"),
        ("--score-scale", "SCALE", "probability, percent or logit"),
        ("--image-ids", "KIND", "in a results list: truth (its ids) or stem (of the file)"),
    ):
        help_text = f"{description}; a second value is the baseline's"
        add(flag, nargs="+", type=int if metavar == "N" else str, metavar=metavar, help=help_text)


def add_detector_study_arguments(add: Callable[..., Any]) -> None:
    add("--data", required=True, metavar="DIR", help="images with VOC, COCO, CVAT, YOLO or CSV annotations")
    add("--methods", metavar="LIST", help="of none, dropblock, gridmix and jitter (default none,dropblock)")
    add("--names", metavar="FILE", help=_NAMES_HELP)
    add("--box-format", metavar="FORMAT", help="of a table's x and y columns: xywh or center_xywh")
    add("--epochs", type=int, metavar="N", help="epochs per run (default 40)")
    add("--seeds", type=int, metavar="N", help="runs per method (default 3)")
    add("--image-size", type=int, metavar="N", help="the longer side of the detector's input (default 256)")
    add("--rate", type=float, help="DropBlock's final rate (default 0.1)")
    add("--block-size", type=int, metavar="N", help="DropBlock's block (default 3)")
    add("--score", type=float, help="lowest score that counts as a detection (default 0.3)")
