"""Running a sweep's trials, for an oracle in this process or for a chief in another.

`tune` starts its local workers as `python -m tf_gridmix.tuning.worker JOB ADDRESS ID`, and writes the
token to their standard input.
"""

import dataclasses
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import joblib
from keras_tuner.engine.trial import TrialStatus

from ..training.classification import ClassificationTrainer, create_classification_trainer
from .oracle import PersistentOracle
from .rpc import RemoteOracle
from .scoring import score_recipe
from .space import SearchSpace

HEARTBEAT_SECONDS = 5


@dataclasses.dataclass(frozen=True)
class Job:
    """What every worker of a sweep needs. `settings_hash` must equal the chief's."""

    trainer: ClassificationTrainer
    space: SearchSpace
    seed: int
    settings_hash: str


def save_job(job: Job, path: Path) -> None:
    """Write `job` for worker processes, which each train on one device in this process's precision."""
    data, config = job.trainer.task.data, job.trainer.task.config
    functions = {
        name: joblib.wrap_non_picklable_objects(value, keep_wrapper=False)
        for name, value in vars(config).items()
        if callable(value)
    }
    config = dataclasses.replace(config, **functions, strategy=None, precision=job.trainer.device.precision)
    # The images are stored once, not once per split.
    contents = (
        config,
        data.with_training_store(None),
        data.train.store,
        job.space,
        job.seed,
        job.settings_hash,
    )
    joblib.dump(contents, path)


def load_job(path: Path) -> Job:
    config, data, images, *fields = joblib.load(path, mmap_mode="r")
    return Job(create_classification_trainer(data.with_training_store(images), config), *fields)


@contextmanager
def _send_heartbeats(oracle: PersistentOracle | RemoteOracle, trial_id: str) -> Iterator[None]:
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # `report_result` raises it too, unless the chief recovers.
                oracle.record_heartbeat(trial_id)

    threading.Thread(target=run_loop, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()


def run_trials(oracle: PersistentOracle | RemoteOracle, worker_id: str, job: Job, verbose: bool) -> int:
    """Train the oracle's trials until it has none left, and return their number."""
    trial_count = 0
    while (trial := oracle.create_trial(worker_id, job.settings_hash))["status"] != TrialStatus.STOPPED:
        if trial["status"] == TrialStatus.INVALID:
            raise ValueError("The chief has other data or settings. Give every machine the same arguments.")
        if trial["status"] == TrialStatus.IDLE:
            time.sleep(0.5)
            continue
        trial_id, recipe, start = (
            trial["trial_id"],
            job.space.create_recipe(trial["values"]),
            time.perf_counter(),
        )
        with _send_heartbeats(oracle, trial_id):
            score = score_recipe(job.trainer, recipe, job.seed, f"Trial {trial_id}", verbose)
        details = {"standard_error": score.standard_error, "seconds": round(time.perf_counter() - start, 2)}
        oracle.report_result(trial_id, score.value, details | job.trainer.device.describe())
        trial_count += 1
    return trial_count


def _wait_for_parent_exit(job_path: Path) -> None:
    os.read(sys.stdin.fileno(), 1)  # The parent writes nothing more, so this returns at its exit.
    job_path.unlink(missing_ok=True)  # A killed parent cannot delete this copy of the images.
    os._exit(1)


def main(job_path: str, address: str, worker_id: str) -> None:
    oracle = RemoteOracle(address, sys.stdin.buffer.readline().decode().strip())
    threading.Thread(target=_wait_for_parent_exit, args=[Path(job_path)], daemon=True).start()
    run_trials(oracle, worker_id, load_job(Path(job_path)), verbose=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
