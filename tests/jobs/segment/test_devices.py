"""`segment` beside a GPU that torch cannot use."""

import pytest
import torch

import prostaray
from prostaray.cli.main import run
from prostaray.models import hardware


@pytest.fixture(params=["only NVIDIA's are supported", "CUDA error: no kernel image is available"])
def problem(request, monkeypatch):
    def ones(*shape, device="cpu", **options):
        if str(device).startswith("cuda"):
            raise RuntimeError(f"{request.param}\nCUDA kernel errors might be reported at some other call.")
        return real(*shape, device=device, **options)

    is_mac, real = "NVIDIA" in request.param, torch.ones
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: is_mac)
    monkeypatch.setattr(torch.version, "cuda", None if is_mac else "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: not is_mac)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(not is_mac))
    monkeypatch.setattr(torch, "ones", ones)
    hardware.gpu_problem.cache_clear()
    yield request.param
    hardware.gpu_problem.cache_clear()


def test_it_uses_the_cpu_and_says_so(problem, phantom_tables, stored_model, tmp_path, capsys):
    command = ["segment", str(phantom_tables["mr"].with_name("phantom00.nii.gz")), f"--model={stored_model}"]
    assert run([*command, f"--out={tmp_path / 'a.nii'}"]) == 0
    assert f"Segmenting on the CPU, since torch cannot use the GPU: {problem}." in capsys.readouterr().err
    assert run([*command, f"--out={tmp_path / 'b.nii'}", "--device=CPU"]) == 0
    assert "GPU" not in capsys.readouterr().err
    assert run([*command, f"--out={tmp_path / 'c.nii'}", "--device=cuda"]) == 1
    assert f"torch cannot use cuda: {problem}." in capsys.readouterr().err and not (tmp_path / "c.nii").exists()


def test_an_unknown_device_is_refused(stored_model):
    with pytest.raises(prostaray.InputError, match="'gpu0' is no device"):
        prostaray.load(stored_model, device="gpu0")
