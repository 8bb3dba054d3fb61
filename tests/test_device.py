from contextlib import contextmanager

import pytest
import torch
from helpers import run

from trainlab import TrainlabError, supported
from trainlab.runtime import device, switches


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


@pytest.mark.parametrize("capability", [(7, 0), (7, 5), (12, 1)])
def test_auto_takes_cuda_where_pytorch_is_built_for_the_card(monkeypatch, capability):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_120", "sm_75", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "V100")
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if capability < (7, 5):
        with pytest.raises(TrainlabError, match=r"V100 has compute capability 7\.0.* needs 7\.5"):
            device.choose_device("auto")
    else:
        assert device.choose_device("auto").type == "cuda"


def test_a_driver_that_is_too_old_is_named(bus, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(device, "nvidia_driver", lambda: "550.54.15")
    with pytest.raises(TrainlabError, match=r"needs driver 580 or later, and this one is 550\.54"):
        device.choose_device("auto")


@pytest.mark.parametrize(
    ("python", "system", "remedy"),
    [
        ("3.12.3", "Linux x86_64", ""),
        ("3.10.13", "Linux x86_64", "PYTHON="),
        ("3.14.1", "Linux x86_64", "PYTHON="),
        ("3.15.0", "Linux aarch64", "PYTHON="),
        ("3.12.3", "Darwin arm64", "VENV="),
    ],
)
def test_the_pins_are_refused_where_they_cannot_be_installed(python, system, remedy):
    problem = supported.obstacle(python, system)
    assert remedy in problem
    assert bool(problem) == bool(remedy)


def test_pinning_sets_the_switches():
    with switches.pinned():
        assert torch.get_num_threads() == 1
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.backends.cudnn.allow_tf32
        assert not torch.backends.cuda.matmul.allow_tf32
        assert switches.flushes_denormals() == (torch.tensor(1e-38) / 100 == 0)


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
        lambda: by_default(torch.set_default_dtype, torch.float64),
        lambda: by_default(torch.set_default_device, "meta"),
    ],
    ids=[
        "autocast",
        "inference",
        "mkldnn",
        "all tf32",
        "new tf32",
        "bf16",
        "old tf32",
        "dtype",
        "device",
    ],
)
def test_the_callers_switches_change_no_bits(tmp_path, context):
    model = {"name": "resnet", "blocks": 0, "channels": 8}
    expected = run(tmp_path / "plain", model=model).trials.fingerprint[0]
    with context():
        assert run(tmp_path / "switched", model=model).trials.fingerprint[0] == expected


@contextmanager
def by_default(setter, value):
    with switches.pinned():
        setter(value)
        before = torch.empty(0)
        yield
        assert (torch.empty(0).dtype, torch.empty(0).device) == (before.dtype, before.device)


@contextmanager
def switched(owner, switch, value):
    with switches.pinned():  # only to put everything back afterwards
        before = getattr(owner, switch)
        setattr(owner, switch, value)
        yield
        assert getattr(owner, switch) == value
        setattr(owner, switch, before)
