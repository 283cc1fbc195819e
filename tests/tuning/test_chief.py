import json
import os
import socket
import threading

import grpc
import pytest
import tiny

import tf_gridmix as gm
from tf_gridmix.training import device, trainer
from tf_gridmix.tuning import chief, rpc

TOKEN = "0123456789abcdef"
DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)


def test_remote_workers_with_heartbeat_timeout_and_mismatched_settings(stub_training, monkeypatch, tmp_path):
    monkeypatch.setenv("TF_GRIDMIX_TOKEN", TOKEN)
    monkeypatch.setattr(chief, "HEARTBEAT_TIMEOUT_SECONDS", 1)
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port_socket.getsockname()[1]}"
    options, sweeps = {"method": "cutmix", "search": "random", "trials": 3}, []
    thread = threading.Thread(
        target=lambda: sweeps.append(gm.tune(DATA, workers=0, listen=address, out=tmp_path, **options)),
        daemon=True,
    )
    thread.start()
    with pytest.raises(ValueError, match="other data or settings"):
        gm.tune(DATA[::-1], chief=address, **options)
    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="another TF_GRIDMIX_TOKEN"):
        patch.setenv("TF_GRIDMIX_TOKEN", TOKEN[::-1])
        gm.tune(DATA, chief=address, **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(trainer.Trainer, "build", lambda *_: 1 / 0)
        gm.tune(DATA, chief=address, **options)
    remote = device.Device("gpu", "mixed_float16", True)
    monkeypatch.setattr(device.Device, "select_device", lambda *_: remote)
    assert gm.tune(DATA, chief=address, **options)["trials_run"] == 3
    thread.join(60)
    assert all(remote.describe().items() <= trial.items() for trial in sweeps[0]["trials"])
    assert sorted(trial["id"] for trial in sweeps[0]["trials"]) == ["0", "1", "2"]


def test_workers_get_one_gpu_each(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert [chief.create_worker_environment(i, 3, 2)["CUDA_VISIBLE_DEVICES"] for i in range(3)] == [
        "2",
        "5",
        "2",
    ]


def test_workers_share_only_the_cores_that_this_process_may_use(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    assert chief.create_worker_environment(0, 2, 0)["OMP_NUM_THREADS"] == "1"


@pytest.mark.parametrize("method_name", rpc.METHOD_NAMES)
def test_every_request_needs_the_token(method_name):
    calls = []
    oracle = type(
        "Oracle", (), dict.fromkeys(rpc.METHOD_NAMES, lambda self, *arguments: calls.append(arguments))
    )()
    arguments = {"create_trial": ("a", "b"), "record_heartbeat": ("0",), "report_result": ("0", 1.0, {})}[
        method_name
    ]
    server, address = rpc.start_server(oracle, "127.0.0.1:0", TOKEN)
    try:
        with pytest.raises(PermissionError):
            getattr(rpc.RemoteOracle(address, "another token"), method_name)(*arguments)
        channel = grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])
        with channel, pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            channel.unary_unary(f"/{rpc.SERVICE_NAME}/{method_name}")(json.dumps(arguments).encode(), 10)
        assert not calls
        getattr(rpc.RemoteOracle(address, TOKEN), method_name)(*arguments)
        assert calls == [arguments]
    finally:
        server.stop(0).wait()


@pytest.mark.parametrize("option", ["listen", "chief"])
@pytest.mark.parametrize("token", ["", "short"])
def test_remote_sweeps_require_a_token(option, token, monkeypatch):
    monkeypatch.setenv("TF_GRIDMIX_TOKEN", token)
    with pytest.raises(ValueError, match="require TF_GRIDMIX_TOKEN"):
        gm.tune(DATA, **{option: "127.0.0.1:0"})


def test_chief_builds_with_on_demand_gpu_memory(monkeypatch, tmp_path):
    observed = {}

    def build_model(shape, class_count):
        observed.update({name: os.environ.get(name) for name in chief.ON_DEMAND_GPU_MEMORY})
        raise InterruptedError

    monkeypatch.setattr(
        os, "environ", {k: v for k, v in os.environ.items() if k not in chief.ON_DEMAND_GPU_MEMORY}
    )
    with pytest.raises(InterruptedError):
        gm.tune(DATA, workers=2, model=build_model, out=tmp_path)
    assert observed == {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
