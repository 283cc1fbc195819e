"""The arguments of `compare`, and the training options that `tune` shares."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ..training.config import TrainingConfig, get_flag

METHOD_NAMES = "none, gridmix, gridmix-recommended, cutmix, mixup, gridmask or dropblock"


def add_training_options(add: Callable[..., Any]) -> None:
    add("--data", help="digits (default), a tensorflow-datasets name, a directory tree or an .npz")
    for field in dataclasses.fields(TrainingConfig):
        if field.metadata:
            add(get_flag(field.name), **field.metadata)


def add_compare_arguments(add: Callable[..., Any]) -> None:
    add_training_options(add)
    add(
        "--methods",
        metavar="A,B",
        help=f"{METHOD_NAMES}, each with optional settings: gridmix:cells=1..2:prob=0.5; + combines them",
    )
    add("--seeds", type=int, metavar="N", help="runs per method (default 3)")
    add("--first-seed", type=int, metavar="N", help="the first of those consecutive seeds (default 0)")
    add("--merge", nargs="+", metavar="DIR", help="join these directories' runs in --out, without training")
    add(
        "--tuned", action="append", metavar="DIR", help="use the best settings of this sweep; may be repeated"
    )
