import pytest
import torch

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
