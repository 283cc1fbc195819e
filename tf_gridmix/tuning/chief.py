"""The chief of a sweep: serves the oracle to workers, and starts the local ones."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import joblib
import keras

from ..training.device import count_gpus
from ..training.environment import ON_DEMAND_GPU_MEMORY, enable_on_demand_gpu_memory
from ..utils.progress import log_message
from .oracle import PersistentOracle
from .rpc import start_server
from .worker import Job, save_job

HEARTBEAT_TIMEOUT_SECONDS = 60


@contextmanager
def open_cpu_scope() -> Iterator[None]:
    """Place tensors on the CPU, and keep a backend that starts now from reserving the workers' GPU memory."""
    enable_on_demand_gpu_memory()
    with keras.device("cpu"):
        yield


def create_worker_environment(index: int, worker_count: int, gpu_count: int) -> dict[str, str]:
    """Return this process's environment, with one worker's share of the GPUs or of the cores."""
    threads = str(max(1, joblib.cpu_count() // worker_count))
    environment = {
        "TF_NUM_INTRAOP_THREADS": threads,
        "OMP_NUM_THREADS": threads,
        **os.environ,
        "KERAS_BACKEND": keras.config.backend(),
        "PYTHONPATH": os.pathsep.join(path or "." for path in sys.path),  # So it finds the user's model.
    }
    if gpu_count:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count)))).split(",")
        environment |= {"CUDA_VISIBLE_DEVICES": visible[index % len(visible)], **ON_DEMAND_GPU_MEMORY}
    return environment


def serve_trials(
    oracle: PersistentOracle, job: Job, worker_count: int, listen: str | None, token: str, verbose: bool
) -> None:
    """Run the sweep to its end. Without `listen`, only this machine can reach the chief."""
    with ExitStack() as stack:
        server, address = start_server(oracle, listen or "127.0.0.1:0", token)
        stack.callback(lambda: server.stop(1).wait())
        log_message(f"Chief listening on {address}, with {worker_count} workers on this machine", verbose)
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tf-gridmix-")))
        job_path, processes = directory / "job.pickle", {}
        if worker_count:
            save_job(job, job_path)
        for index in range(worker_count):
            worker_id = f"local{index}"
            log = stack.enter_context((directory / f"{worker_id}.log").open("w"))
            process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.worker", str(job_path), address, worker_id],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=create_worker_environment(index, worker_count, count_gpus()),
            )
            processes[worker_id] = stack.enter_context(process)
            stack.callback(process.kill)
            assert process.stdin
            process.stdin.write(f"{token}\n".encode())
        while not oracle.finished:
            time.sleep(0.2)
            oracle.requeue_expired_trials(HEARTBEAT_TIMEOUT_SECONDS)
            for worker_id in [name for name, process in processes.items() if process.poll()]:
                status = processes.pop(worker_id).returncode
                oracle.requeue_trial(worker_id)
                if not processes and not listen and not oracle.finished:
                    lines = (directory / f"{worker_id}.log").read_text(errors="replace").splitlines()
                    tail = "\n".join(lines[-5:])
                    raise ValueError(
                        f"Every worker died; finished trials are kept. The last log ends:\n{tail}"
                    )
                log_message(f"A worker died with status {status}. Its trial was requeued.", verbose)
        if listen:
            time.sleep(2)  # Idle remote workers poll once more, and receive STOPPED.
