"""`compare`: methods side by side, paired by seed."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..reports.page import Result
from ..training.callbacks import DivergenceError
from ..training.checkpoint import Checkpoint
from ..training.classification import ClassificationTrainer, create_classification_trainer
from ..training.config import TrainingConfig
from ..training.metrics import encode_array
from ..training.recipe import Recipe, parse_recipe
from ..training.summary import DEVICE_KEYS, Run
from ..utils.atomic import write_atomically
from ..utils.hashing import hash_json
from ..utils.progress import log_message
from ..utils.validation import validate_integer
from .comparison_results import finish_comparison, merge_comparisons, rescore_saved_models
from .run_directory import RunDirectory, read_results

DEFAULT_METHODS = ("none", "cutmix", "gridmix-recommended")


def compare(
    data: Any = "digits",
    methods: str | Sequence[str] = DEFAULT_METHODS,
    *,
    seeds: int = 3,
    first_seed: int = 0,
    tuned: Sequence[str | Path] = (),
    merge: Sequence[str | Path] = (),
    out: str | Path | None = None,
    verbose: bool = True,
    **options: Any,
) -> Result:
    """Train one network with each method and seed, and report the test scores.

    Finished runs and epochs in `out` are kept, so a rerun resumes, and more seeds or methods extend it.

    Args:
        data: Anything that `load_data` takes, such as `(N, H, W, C)` images and `(N,)` labels.
        methods: Names with optional labels and settings, as in `"gridmix-mild:prob=0.5:epochs=40"`.
            Differences are taken from the first.
        seeds: How many runs each method gets. One seed gives all methods the same initial weights
            and the same order of batches.
        first_seed: The first of these consecutive seeds.
        tuned: Directories that `tune` wrote. Their best settings go to the method of the same name, which
            is added if it is not in `methods`.
        merge: Directories that `compare` wrote with the same settings. Their runs are joined in `out`,
            and nothing is trained, so `out` is the only other argument.
        out: The directory for `results.json`, `report.html` and `models/`. Defaults to one under `runs/`
            that is named after the settings.
        verbose: Whether to show progress.
        **options: The fields of `TrainingConfig`, such as `epochs`, `model` and `batch_size`.

    Returns:
        The contents of `results.json`, which print as a table.

    Example:
        >>> result = gm.compare("digits", ["none", "gridmix"], epochs=1, seeds=1, verbose=False)
        >>> [run["method"] for run in result["runs"]]
        ['none', 'gridmix']
    """
    if merge:
        if options or tuned or first_seed or methods != DEFAULT_METHODS:
            raise ValueError(
                "`merge` takes its data, methods and settings from the directories. Give only `out`."
            )
        return merge_comparisons(_to_paths(merge), out)
    config = TrainingConfig(**options)
    recipes = _parse_recipes(methods, _to_paths(tuned), config)
    validate_integer("first_seed", first_seed, 0)
    seed_range = range(first_seed, first_seed + validate_integer("seeds", seeds))
    trainer = create_classification_trainer(data, config, verbose)
    recipes, task = [trainer.resolve_recipe(recipe) for recipe in recipes], trainer.task
    for recipe in recipes:
        trainer.validate_recipe(recipe)

    settings = {**task.get_settings(), "epochs": config.epochs, "precision": config.precision}
    # Each run records the precision that "auto" resolved to, and that is checked instead.
    with RunDirectory(out, "compare", task.data.name, settings, unchecked_keys=["precision"]) as directory:
        results = directory.results
        stored_methods, runs = results.setdefault("methods", {}), results.setdefault("runs", [])
        finished = {(run["method"], run["seed"]) for run in runs}
        pending = [(r, seed) for seed in seed_range for r in recipes if (r.name, seed) not in finished]
        for recipe in recipes:
            resolved = recipe.get_resolved_settings()
            if any(run["method"] == recipe.name for run in runs):
                directory.require_same_settings(stored_methods[recipe.name], resolved, f"{recipe.name}'s ")
            stored_methods[recipe.name] = resolved
        _require_same_device(directory, trainer, is_extending=bool(pending))
        rescore_saved_models(directory, trainer)
        results["data"], results["test_labels"] = task.data.describe(), encode_array(task.data.test.labels)
        log_message(f"{len(pending)} runs to train, {len(runs)} already in {directory.path}", verbose)
        for index, (recipe, seed) in enumerate(pending, 1):
            title = f"[{index}/{len(pending)}] {recipe.name}, seed {seed}"
            run = _train_run(trainer, recipe, seed, directory, title, verbose)
            outcome = run["failure"] or f"{run[f'test_{task.metric}']:.2%} in {run['seconds']:.0f} s"
            log_message(f"{title}: {outcome}", verbose)
        return finish_comparison(directory, [recipe.name for recipe in recipes])


def _to_paths(paths: str | Path | Sequence[str | Path]) -> list[Path]:
    return [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]


def _parse_recipes(methods: str | Sequence[str], tuned: list[Path], config: TrainingConfig) -> list[Recipe]:
    """Return the recipes. A method's settings override the config's, which override a sweep's."""
    listed = [parse_recipe(text) for text in (methods.split(",") if isinstance(methods, str) else methods)]
    recipes = {recipe.name: recipe for recipe in listed}
    if len(recipes) < len(listed):
        raise ValueError(
            "A method is listed twice. Distinguish the two with labels, as in gridmix-a,gridmix-b."
        )
    for directory in tuned:
        if not (best := read_results(directory, "tune").get("best")):
            raise ValueError(f"The sweep in {directory} has no finished trial.")
        tuned_recipe = parse_recipe(best["method"])
        recipe = recipes.get(tuned_recipe.name, Recipe(tuned_recipe.name, {}))
        recipes[recipe.name] = recipe.with_defaults(**tuned_recipe.settings | config.get_recipe_settings())
    if not recipes:
        raise ValueError("`methods` is empty.")
    return list(recipes.values())


def _require_same_device(directory: RunDirectory, trainer: ClassificationTrainer, is_extending: bool) -> None:
    """Raise unless the stored runs were trained as this device would. Format 1 allowed a mixture."""
    current = {key: trainer.device.describe()[key] for key in DEVICE_KEYS}
    stored = [{key: run[key] for key in DEVICE_KEYS} for run in directory.results["runs"]]
    if is_extending or current not in stored:
        for device_settings in stored:
            directory.require_same_settings(device_settings, current)


def _train_run(
    trainer: ClassificationTrainer,
    recipe: Recipe,
    seed: int,
    directory: RunDirectory,
    title: str,
    verbose: bool,
) -> Run:
    """Train one run, save it in `directory` and return it."""
    name, device = f"{recipe.name}-seed{seed}", trainer.device.describe()
    run: Run = {"method": recipe.name, "seed": seed, "test_accuracy": None, "failure": None, **device}
    key = hash_json([trainer.task.get_settings(), recipe.get_resolved_settings(), device])
    checkpoint = Checkpoint(directory.path / "checkpoints" / f"{name}.npz", key)
    network, model = trainer.build(recipe, seed)
    try:
        run["history"] = trainer.fit(
            model, recipe, seed, description=title, verbose=verbose, checkpoint=checkpoint
        )
        run.update(trainer.evaluate_test_split(network), model=f"models/{name}.keras")
        with write_atomically(directory.path / run["model"]) as path:
            trainer.save_network(network, path)
    except DivergenceError as error:
        run["failure"] = f"diverged: {error}"
    run["seconds"] = round(checkpoint.get_elapsed_seconds(), 2)
    directory.results["runs"].append(run)
    directory.save()
    with suppress(OSError):  # A short run writes no checkpoint, and the directory may hold other files.
        checkpoint.path.unlink()
        checkpoint.path.parent.rmdir()
    return run
