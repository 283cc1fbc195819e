"""The commands as real processes: killed, interrupted, and without parts of the install."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import keras
import psutil
import pytest
import tiny

import tf_gridmix as gm
from tf_gridmix.cli.main import main

ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}
ENVIRONMENT["PYTHONPATH"] = str(Path(tiny.__file__).parent)


@pytest.fixture
def tiny_arguments(tmp_path):
    return [
        "--data",
        str(tiny.write_npz(tmp_path / "data.npz")),
        "--model",
        "tiny:build_model",
        "--epochs",
        "2",
        "--out",
        str(tmp_path),
    ]


def read_stored(directory, key):
    path = directory / "results.json"
    return json.loads(path.read_text())[key] if path.exists() else []


@contextmanager
def run_until_first_result(key, directory, arguments):
    """The running command, once it has finished one run or trial."""
    command = [sys.executable, "-m", "tf_gridmix", *arguments]
    # A shell starts background jobs with SIGINT ignored, and their children would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, inherited)
    with process:
        try:
            deadline = time.monotonic() + 300
            while not read_stored(directory, key):
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("command", "key", "signal_number"),
    [
        ("compare --seeds 1", "runs", signal.SIGKILL),
        ("tune --trials 3", "trials", signal.SIGKILL),
        ("compare --seeds 1", "runs", signal.SIGINT),
    ],
)
def test_a_killed_command_resumes(command, key, signal_number, tiny_arguments, tmp_path):
    arguments = [*command.split(), *tiny_arguments]
    with run_until_first_result(key, tmp_path, arguments) as process:
        time.sleep(0.3)
        process.send_signal(signal_number)
        errors = process.communicate(timeout=60)[1]
    assert signal_number == signal.SIGKILL or (
        process.returncode == 130 and "Traceback" not in errors and "I0000" not in errors
    )
    kept = read_stored(tmp_path, key)
    assert 0 < len(kept) < 3
    assert main(arguments) == 0
    final = read_stored(tmp_path, key)
    assert final[: len(kept)] == kept and len(final) == len({entry["method"] for entry in final}) == 3


def test_sweep_continues_after_a_worker_is_killed(tiny_arguments, tmp_path):
    with run_until_first_result(
        "trials", tmp_path, ["tune", "--trials", "6", "--workers", "2", *tiny_arguments]
    ) as process:
        chief = psutil.Process(process.pid)
        workers = chief.children()
        listening = {
            c.laddr.ip.removeprefix("::ffff:") for c in chief.net_connections() if c.status == "LISTEN"
        }
        assert len(workers) == 2 and listening == {"127.0.0.1"}
        workers[0].kill()
        errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0 and "A worker died" in errors
    assert sorted(
        trial["id"] for trial in read_stored(tmp_path, "trials") if trial["score"] is not None
    ) == list("012345")
    assert not any(worker.is_running() for worker in workers)


def run_python(code, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments],
        env=ENVIRONMENT | environment,
        capture_output=True,
        text=True,
    )


def test_a_missing_extra_names_the_install_line():
    process = run_python(
        "import sys; sys.modules['tqdm'] = None; from tf_gridmix.cli.main import main; sys.exit(main())",
        *["sensitivity", "--images=a", "--truth=b", "--predictions=c"],
    )
    assert (
        process.returncode == 2
        and 'pip install ".[experiments]"' in process.stderr
        and "Traceback" not in process.stderr
    )


@pytest.mark.parametrize(
    "imports", ["tf_gridmix, keras", "tensorflow, keras, tf_gridmix", "tf_gridmix.dropblock.mask, keras"]
)
def test_importing_the_package_registers_the_layers(imports, tmp_path):
    net = keras.Sequential([keras.Input((8, 8, 1)), gm.DropBlock()])
    gm.MixedModel(net, gm.GridMix()).save(tmp_path / "model.keras")
    process = run_python(
        f"import sys, {imports}; print(keras.saving.load_model(sys.argv[1]).mixer)",
        str(tmp_path / "model.keras"),
    )
    assert "<GridMix" in process.stdout, process.stderr


def test_ctrl_c_in_a_finaliser_stops_the_command_after_its_clean_up():
    process = run_python(
        """
import signal, sys, time
from tf_gridmix.cli import main as cli

class Graph:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def run(command, options):
    try:
        Graph()
        for _ in range(100):
            time.sleep(0.1)
    finally:
        time.sleep(1.2)
        print("cleaned up")

signal.signal(signal.SIGINT, signal.default_int_handler)
cli._run_command = run
sys.exit(cli.main(["compare"]))
"""
    )
    assert (process.returncode, process.stdout) == (130, "cleaned up\n"), process.stderr
    assert "Traceback" not in process.stderr
