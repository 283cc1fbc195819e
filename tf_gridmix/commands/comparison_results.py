"""Operations on the stored runs of `compare`: summarising, merging and scoring saved models again."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..reports.comparison import build_comparison_page
from ..reports.page import Result
from ..training.classification import ClassificationTrainer
from ..training.metrics import decode_array
from ..training.recipe import Recipe
from ..training.summary import DEVICE_KEYS, summarize_runs
from ..utils.atomic import write_atomically
from .run_directory import RunDirectory, read_results

LOSS_TOLERANCE = 2e-3  # Relative. It allows for another device's float32 kernels.


def finish_comparison(directory: RunDirectory, order: Sequence[str] = ()) -> Result:
    """Summarise the runs with the methods of `order` first, and write the results and the report."""
    results = directory.results
    labels = decode_array(results["test_labels"]) if "test_labels" in results else None
    names = list(dict.fromkeys([*order, *results["methods"]]))
    results["summary"] = summarize_runs(results["runs"], names, results["settings"]["metric"], labels)
    return directory.finish(build_comparison_page(results))


def rescore_saved_models(directory: RunDirectory, trainer: ClassificationTrainer) -> None:
    """Add per-image results to the runs from format 1, and check that they used the current model.

    The saved weights are loaded into a new network, which must reproduce the stored test loss.
    """
    runs = [run for run in directory.results["runs"] if not run["failure"] and "test_errors" not in run]
    saved_runs = [run for run in runs if "model" in run and (directory.path / run["model"]).exists()]
    if directory.is_model_unverified and runs and not saved_runs:
        raise ValueError(
            f"{directory.path} has neither a model fingerprint nor saved models, so its runs may have used "
            "another model. Choose another directory with --out."
        )
    for run in saved_runs:
        network = trainer.build(Recipe(run["method"], {}), run["seed"])[0]
        network.load_weights(directory.path / run["model"])
        scores = trainer.evaluate_test_split(network)
        if not math.isclose(scores["test_loss"], run["test_loss"], rel_tol=LOSS_TOLERANCE, abs_tol=1e-5):
            raise ValueError(
                f"{directory.path} holds results of another model: with the weights of {run['model']}, "
                f"the test loss was {run['test_loss']:.4f} and is now {scores['test_loss']:.4f}. "
                "Choose another directory with --out."
            )
        run.update(scores | run)


def merge_comparisons(sources: Sequence[Path], out: str | Path | None) -> Result:
    """Add the runs and saved models of `sources` to `out`. The first source's methods come first."""
    if out is None:
        raise ValueError("`merge` requires `out`, the directory for the merged results.")
    parts = [read_results(source, "compare") for source in sources]
    with RunDirectory(out, "compare", "", parts[0]["settings"], unchecked_keys=["precision"]) as directory:
        if directory.is_model_unverified:
            raise ValueError(
                f"{out} has no model fingerprint. Run `compare` on it once before merging into it."
            )
        model_files = {}
        for source, part in zip(sources, parts, strict=True):
            source_directory = source if source.is_dir() else source.parent
            for run in _add_runs(directory, part, f"{source}: "):
                if "model" in run and (source_directory / run["model"]).exists():
                    model_files[f"models/{Path(run['model']).name}"] = source_directory / run["model"]
        for name, source_path in model_files.items():  # After every check, so that an error changes nothing.
            with write_atomically(directory.path / name) as path:
                shutil.copyfile(source_path, path)
        directory.results["runs"].sort(key=lambda run: run["seed"])
        return finish_comparison(directory)


def _add_runs(directory: RunDirectory, part: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Add the runs of `part` that `directory` lacks, and return them. Raises if settings differ."""
    results = directory.results
    precision = {"precision": results["settings"]["precision"]}
    directory.require_same_settings(results["settings"], part["settings"] | precision, prefix)
    methods, runs, added = results.setdefault("methods", {}), results.setdefault("runs", []), []
    for name, settings in part["methods"].items():
        directory.require_same_settings(methods.setdefault(name, settings), settings, f"{prefix}{name}'s ")
    for run in part["runs"]:
        first, current = ({key: x[key] for key in DEVICE_KEYS} for x in (runs[0] if runs else run, run))
        directory.require_same_settings(first, current, prefix)
        if run in runs:
            continue
        if any((x["method"], x["seed"]) == (run["method"], run["seed"]) for x in runs):
            raise ValueError(
                f"{prefix}another run of {run['method']} with seed {run['seed']} is already merged."
            )
        runs.append(run)
        added.append(run)
    results |= {key: part[key] for key in ("data", "test_labels") if key in part}
    earlier = results.get("earlier_versions", [])
    for versions in [part["versions"], *part.get("earlier_versions", [])]:
        if versions != results["versions"] and versions not in earlier:
            results["earlier_versions"] = earlier = [*earlier, versions]
    return added
