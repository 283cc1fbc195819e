"""The arguments of `tune`."""

from collections.abc import Callable
from typing import Any

from .compare_arguments import METHOD_NAMES, add_training_options


def add_tune_arguments(add: Callable[..., Any]) -> None:
    add_training_options(add)
    add(
        "--method",
        help=f"{METHOD_NAMES} (default gridmix); prob=1 fixes a setting, prob=0.5,1 searches those",
    )
    add("--trials", type=int, metavar="N", help="total trials (default 20, a round of Hyperband or the grid)")
    add(
        "--search",
        help="bayesian, random, hyperband or grid (default: grid if all values are listed, else bayesian)",
    )
    add("--seed", type=int, metavar="N", help="seeds the search and the trials (default 0)")
    add("--workers", type=int, metavar="N", help="trials at once on this machine (default 1)")
    add("--listen", metavar="HOST:PORT", help="take remote workers that have this TF_GRIDMIX_TOKEN")
    add("--chief", metavar="HOST:PORT", help="work for the sweep there, with its TF_GRIDMIX_TOKEN")
