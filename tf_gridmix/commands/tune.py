"""`tune`: a Keras-Tuner sweep of one method's settings."""

import math
import secrets
import uuid
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ..reports.page import Page, Result
from ..reports.sweep import build_sweep_page
from ..training.classification import create_classification_trainer
from ..training.config import TrainingConfig
from ..training.recipe import parse_recipe
from ..tuning.chief import open_cpu_scope, serve_trials
from ..tuning.oracle import PersistentOracle
from ..tuning.reproduction import format_compare_command
from ..tuning.rpc import RemoteOracle, read_token
from ..tuning.scoring import compute_binomial_error, score_recipe
from ..tuning.searches import SEARCHES, create_oracle, select_search
from ..tuning.space import SearchSpace
from ..tuning.worker import Job, run_trials
from ..utils.hashing import hash_json
from ..utils.progress import log_message
from ..utils.validation import validate_choice, validate_integer
from .run_directory import RunDirectory

MAX_RERUN_STANDARD_ERRORS = 3


def tune(
    data: Any = "digits",
    method: str = "gridmix",
    *,
    trials: int | None = None,
    search: str | None = None,
    seed: int = 0,
    workers: int = 1,
    listen: str | None = None,
    chief: str | None = None,
    out: str | Path | None = None,
    verbose: bool = True,
    **options: Any,
) -> Result:
    """Search the learning rate, its schedule and a method's own settings, on validation data alone.

    Finished trials in `out` are kept, so a rerun resumes, and more trials extend the directory. The
    arguments not listed here are as for `compare`; `data` holds `(N, H, W, C)` images and their labels.

    Args:
        method: A method's name. Settings given with it, as in `"gridmix:prob=1"`, are not searched.
            A setting that lists several values, as in `"gridmix:cells=1..2,2..4"`, is searched over those.
        trials: The total number of trials. Defaults to 20, one full round of Hyperband or the whole grid.
            No point is trained twice, so a small space may give fewer.
        search: `"bayesian"`, `"random"`, `"hyperband"` or `"grid"`. Defaults to a grid if `method` lists
            the values of every searched setting, and else to Bayesian search.
        seed: Seeds the search, and every trial's weights and batches.
        workers: How many trials run at once on this machine, each in its own process if above 1.
        listen: `HOST:PORT` on which to take workers from other machines too. They must have
            the same secret in the environment variable `TF_GRIDMIX_TOKEN`.
        chief: `HOST:PORT` of a sweep to work for, which was started with the same arguments and token.
        **options: The fields of `TrainingConfig`. Hyperband's longest trial has `epochs` epochs.

    Returns:
        The contents of `results.json`, which print as a table. `best` is the best trial of full length.

    Example:
        >>> sweep = gm.tune("digits", "gridmix", trials=1, epochs=1, verbose=False)
        >>> sorted(sweep["best"]["values"])
        ['cells', 'finish', 'learning_rate', 'mesh_prob', 'prob', 'schedule']
    """
    config = TrainingConfig(**options)
    if search is not None:
        validate_choice("search", search, SEARCHES)
    seed = validate_integer("seed", seed, 0)
    validate_integer("workers", workers, 0 if listen else 1)
    trials = None if trials is None else validate_integer("trials", trials)
    if chief and (listen or workers > 1):
        raise ValueError("With `chief`, this process is one worker. Start one such process for each GPU.")
    token = read_token() if listen or chief else secrets.token_hex()
    is_chief = bool(listen) or workers > 1
    with open_cpu_scope() if is_chief else nullcontext():
        trainer = create_classification_trainer(data, config, verbose)
        space = SearchSpace.from_text(method, trainer)
    search = select_search(search, space)
    settings = {
        **trainer.task.get_settings(),
        "precision": config.precision,
        "method": str(space.fixed),
        "search": search,
        "seed": seed,
        "space": space.searched,
    }
    resolved = trainer.resolve_recipe(space.fixed).get_resolved_settings()
    job = Job(trainer, space, seed, hash_json([settings, resolved]))

    if chief:
        trial_count = run_trials(RemoteOracle(chief, token), uuid.uuid4().hex, job, verbose)
        page = Page("Sweep worker", [f"Ran {trial_count} trials. The chief at {chief} has the results."])
        return Result({"trials_run": trial_count}, page, None)

    with RunDirectory(out, "tune", f"{trainer.task.data.name}-{space.fixed.name}", settings) as directory:
        results = directory.results
        _require_same_defaults(directory, resolved, space)
        results["data"] = trainer.task.data.describe()
        for key, value in trainer.device.describe().items():
            results.setdefault(key, value)  # Where the sweep began. Each trial adds where it ran.
        for trial in results.get("trials", ()):
            if "standard_error" not in trial and trial["score"] is not None:  # From format 1
                trial["standard_error"] = compute_binomial_error(
                    trial["score"], results["data"]["validation"]
                )
        if directory.is_model_unverified:
            _verify_model(directory, job, verbose)
        search_oracle = create_oracle(search, space, trainer.objective, seed)
        oracle = PersistentOracle(search_oracle, trials, job.settings_hash, results, directory.save, verbose)
        log_message(f"{len(results['trials'])} trials already in {directory.path}", verbose)
        if not is_chief:
            run_trials(oracle, "local", job, verbose)
        elif not oracle.finished:
            serve_trials(oracle, job, workers, listen, token, verbose)
        results["compare_command"] = results["best"] and format_compare_command(
            data, config, results["best"], seed
        )
        return directory.finish(build_sweep_page(results))


def _require_same_defaults(directory: RunDirectory, resolved: dict[str, Any], space: SearchSpace) -> None:
    """Store the settings that are not searched, defaults included, and raise if stored trials had others."""

    def remove_searched(settings: dict[str, Any]) -> dict[str, Any]:
        return {
            k: v for k, v in settings.items() if space.searched.keys().isdisjoint([k, k.rpartition(".")[2]])
        }

    fixed = remove_searched(resolved)
    directory.require_same_settings(remove_searched(directory.results.get("fixed_settings", fixed)), fixed)
    directory.results["fixed_settings"] = fixed


def _verify_model(directory: RunDirectory, job: Job, verbose: bool) -> None:
    """Raise unless the model reproduces the best stored trial. Format 1 stored only the model's layout."""
    if not (best := directory.results.get("best")):
        return
    log_message(f"Training trial {best['id']} again, to check that the model is unchanged", verbose)
    recipe = parse_recipe(best["method"]).with_defaults(epochs=best["epochs"])
    score = score_recipe(job.trainer, recipe, job.seed, f"Trial {best['id']}", verbose).value
    tolerance = MAX_RERUN_STANDARD_ERRORS * compute_binomial_error(
        best["score"], len(job.trainer.task.data.validation)
    )
    if score is None or not math.isclose(score, best["score"], abs_tol=tolerance):
        outcome = "diverges" if score is None else f"scores {score:.2%}"
        raise ValueError(
            f"{directory.path} holds trials of another model: trial {best['id']} scored {best['score']:.2%}, "
            f"and now {outcome}. Choose another directory with --out."
        )
