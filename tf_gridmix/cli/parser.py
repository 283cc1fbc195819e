"""The parser of the `tf-gridmix` command."""

import argparse
from collections.abc import Callable
from typing import Any

import tf_gridmix

from .compare_arguments import add_compare_arguments
from .detection_arguments import add_detector_study_arguments, add_sensitivity_arguments
from .tune_arguments import add_tune_arguments


def add_preview_arguments(add: Callable[..., Any]) -> None:
    add("images", nargs="*", metavar="IMAGE", default=[])
    add("--annotations", metavar="PATH", help="boxes to draw; IMAGE is then their directory")
    add("--out", metavar="FILE", default="preview.png", help="default preview.png")
    add("--seed", type=int, metavar="N", help="selects the masks")


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tf-gridmix", description=tf_gridmix.__doc__)
    parser.add_argument("--version", action="version", version=tf_gridmix.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, purpose: str) -> Callable[..., Any]:
        # Options that are not given are left out, so that the library's defaults are the only ones.
        sub = commands.add_parser(name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS)
        if name != "preview":
            sub.add_argument(
                "--out", metavar="DIR", help="default: a directory in runs/, named after the settings"
            )
        return sub.add_argument

    add_preview_arguments(add_command("preview", "Draw each method on your images, or on two sample photos."))
    add_compare_arguments(
        add_command("compare", "Train one network with each method, and compare the test accuracies.")
    )
    add_tune_arguments(
        add_command("tune", "Search one method's settings with Keras-Tuner, on validation data.")
    )
    add_sensitivity_arguments(
        add_command(
            "sensitivity", "Report how a detector's recall depends on box brightness and other features."
        )
    )
    add_detector_study_arguments(
        add_command("detector-study", "Train a small detector with and without DropBlock, and analyse both.")
    )
    return parser
