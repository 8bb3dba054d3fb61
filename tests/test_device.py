from contextlib import contextmanager

import pytest
import torch
from helpers import run

from trainlab import TrainlabError
from trainlab.training import device


@pytest.fixture
def bus(tmp_path, monkeypatch):
    """A machine where PyTorch finds no GPU, with a PCI bus that the test fills."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(device, "nvidia_driver", lambda: None)

    def plug(vendor, kind):
        (slot := tmp_path / f"{vendor}-{kind}").mkdir()
        (slot / "vendor").write_text(f"{vendor}\n")
        (slot / "class").write_text(f"{kind}\n")

    return plug


def test_auto_takes_the_cpu_where_there_is_no_nvidia_card(bus):
    bus("0x8086", "0x030000")
    bus("0x10de", "0x060400")  # a bridge
    assert device.choose_device("auto").type == "cpu"


def test_auto_refuses_to_ignore_a_card_that_pytorch_cannot_use(bus):
    bus("0x10de", "0x030200")
    with pytest.raises(TrainlabError, match="has an NVIDIA card"):
        device.choose_device("auto")
    assert device.choose_device("cpu").type == "cpu"


def test_asking_for_cuda_where_there_is_none_is_an_error(bus):
    with pytest.raises(TrainlabError, match="CUDA was asked for"):
        device.choose_device("cuda")


def test_auto_takes_cuda_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    assert device.choose_device("auto").type == "cuda"


def test_pinning_sets_the_switches():
    with device.pinned():
        assert torch.get_num_threads() == 1
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.backends.cudnn.allow_tf32
        assert not torch.backends.cuda.matmul.allow_tf32
        assert device.flushes_denormals() == (torch.tensor(1e-38) / 100 == 0)


@pytest.mark.parametrize(
    "context",
    [
        lambda: torch.autocast("cpu"),
        torch.inference_mode,
        lambda: switched(torch.backends.mkldnn, "enabled", False),
        lambda: switched(torch.backends, "fp32_precision", "tf32"),
        lambda: switched(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: switched(torch.backends.mkldnn.conv, "fp32_precision", "bf16"),
        lambda: switched(torch.backends.cuda.matmul, "allow_tf32", True),
    ],
    ids=["autocast", "inference", "mkldnn", "all tf32", "new tf32", "bf16", "old tf32"],
)
def test_the_callers_switches_change_no_bits(tmp_path, context):
    model = {"name": "resnet", "blocks": 0, "channels": 8}
    expected = run(tmp_path / "plain", model=model).trials.fingerprint[0]
    with context():
        assert run(tmp_path / "switched", model=model).trials.fingerprint[0] == expected


@contextmanager
def switched(owner, switch, value):
    with device.pinned():  # only to put everything back afterwards
        before = getattr(owner, switch)
        setattr(owner, switch, value)
        yield
        assert getattr(owner, switch) == value
        setattr(owner, switch, before)
