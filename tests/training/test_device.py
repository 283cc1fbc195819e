import keras
import pytest

from tf_gridmix.training import device
from tf_gridmix.training.device import Device


@pytest.mark.parametrize(
    ("gpu", "precision"), [(("H100", 9), "mixed_bfloat16"), (("T4", 7), "mixed_float16")]
)
def test_gpu_uses_bfloat16_if_it_has_it(monkeypatch, gpu, precision):
    monkeypatch.setattr(device, "list_gpus", lambda: [gpu])
    assert (
        Device.select_device()
        .format_summary()
        .startswith(f"Device: {gpu[0]} ({keras.config.backend()}, {precision}")
    )


def test_unusable_nvidia_gpu_gets_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setattr(device, "list_gpus", list)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "pip install" not in Device.select_device().format_summary()
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "cannot use it. Run: pip install" in Device.select_device().format_summary()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "pip install" not in Device.select_device().format_summary()


@pytest.mark.parametrize(
    ("step_count", "batch_bytes", "expected"),
    [(31, 10**5, 31), (351, 10**5, 27), (353, 10**5, 32), (3, 10**5, 3), (100, 2**25, 4), (100, 2**30, 1)],
)
def test_steps_per_execution_divide_the_epoch_where_possible(step_count, batch_bytes, expected):
    actual = Device("gpu", "float32", True).count_steps_per_execution(step_count, batch_bytes)
    assert actual == (1 if keras.config.backend() == "torch" else expected)
