"""Choosing the device, and what differs from one kind of device to another."""

import os
import re
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from trainlab.errors import TrainlabError, unknown
from trainlab.runtime.programs import output_of

_OLDEST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


def choose_device(request: str) -> torch.device:
    if request not in (choices := ("auto", "cpu", "cuda")):
        raise TrainlabError(unknown("device", request, choices))
    if request == "cpu":
        return torch.device("cpu")
    if torch.cuda.is_available():
        # Older PyTorch refuses deterministic matrix products without it.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        _refuse_an_old_card()
        return torch.device("cuda")
    cause = _why_no_gpu()
    if request == "cuda":
        raise TrainlabError(f"CUDA was asked for, but PyTorch {torch.__version__} {cause}")
    if _has_nvidia_card():
        raise TrainlabError(
            f"this machine has an NVIDIA card, but PyTorch {torch.__version__} {cause}. To train "
            "without it, ask for the device 'cpu'"
        )
    return torch.device("cpu")


def _why_no_gpu() -> str:
    if not (cuda := torch.version.cuda):
        return "was built without CUDA"
    needed, driver = _OLDEST_DRIVERS.get(cuda.partition(".")[0], 0), nvidia_driver()
    if driver and int(driver.partition(".")[0]) < needed:
        return (
            f"is built for CUDA {cuda}, which needs driver {needed} or later, and this one is "
            f"{driver}. Upgrade it, or install a PyTorch that is built for an older CUDA"
        )
    return "finds no usable GPU; check the driver and CUDA_VISIBLE_DEVICES"


def _refuse_an_old_card() -> None:
    """PyTorch only warns, and then every kernel fails."""
    built = re.findall(r"sm_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(((int(major), int(minor)) for major, minor in built), default=None)
    if oldest and (own := torch.cuda.get_device_capability()) < oldest:
        raise TrainlabError(
            f"the {torch.cuda.get_device_name()} has compute capability {own[0]}.{own[1]}, and "
            f"PyTorch {torch.__version__} needs {oldest[0]}.{oldest[1]}; install a PyTorch that is "
            "built for an older CUDA, or ask for the device 'cpu'"
        )


def _has_nvidia_card() -> bool:
    on_bus = any(
        (slot / "vendor").read_text().startswith(_NVIDIA_VENDOR)
        and (slot / "class").read_text().startswith(_DISPLAY_CLASS)
        for slot in _PCI_DEVICES.glob("*")
    )
    return on_bus or nvidia_driver() is not None


def nvidia_driver() -> str | None:
    versions = output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    return versions.split()[0] if versions else None


def like_gpus() -> list[int]:
    """The current GPU and the others of its model. Another model would give other bits."""
    current = torch.cuda.current_device()
    name = torch.cuda.get_device_name
    alike = (gpu for gpu in range(torch.cuda.device_count()) if name(gpu) == name(current))
    return sorted(alike, key=lambda gpu: gpu != current)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def release_memory(device: torch.device) -> None:
    """PyTorch keeps what it has freed on a GPU from other processes."""
    if device.type == "cuda":
        torch.cuda.empty_cache()


def row_sums(rows: Tensor) -> Tensor:
    """In float64, and alike wherever a row lies: CUDA sums a row's unaligned start separately."""
    ragged = -rows.shape[1] % 16
    return (pad(rows, (0, ragged)) if ragged else rows).sum(1, dtype=torch.float64)


def is_out_of_memory(error: BaseException) -> bool:
    # PyTorch's CPU allocator and cuBLAS raise plain RuntimeErrors.
    phrases = ("can't allocate memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        phrase in str(error) for phrase in phrases
    )
