"""Choosing the device, and holding still the switches that change bits and times."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import torch.utils.deterministic
from torch import Tensor
from torch.nn.functional import pad

from trainlab.errors import TrainlabError, unknown
from trainlab.records import Precision
from trainlab.training.shell import output_of

# PyTorch divides a tensor among threads by its size, so more would let a stack's size move bits.
THREADS = 1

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
        return torch.device("cuda")
    cause = "finds no usable GPU" if torch.version.cuda else "was built without CUDA"
    if request == "cuda":
        raise TrainlabError(f"CUDA was asked for, but PyTorch {torch.__version__} {cause}")
    if _has_nvidia_card():
        raise TrainlabError(
            f"this machine has an NVIDIA card, but PyTorch {torch.__version__} {cause}; check "
            "the driver and CUDA_VISIBLE_DEVICES, or ask for the device 'cpu'"
        )
    return torch.device("cpu")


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


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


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


def flushes_denormals() -> bool:
    """PyTorch has no getter for this, but Python's own floats obey the same processor flag."""
    return sys.float_info.min / 2 == 0


@contextmanager
def pinned(precision: Precision = "full") -> Iterator[None]:
    """One thread, deterministic kernels, TF32 only if asked; afterwards, the caller's switches."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(THREADS)

        # Vanishing gradients are denormal, and would time the processor's slow path.
        undo.callback(torch.set_flush_denormal, flushes_denormals())
        torch.set_flush_denormal(True)

        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        torch.use_deterministic_algorithms(True)

        _turn_off_reduced_precision(undo)
        if precision == "tf32":
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        for owner, switch, value in [
            (torch.backends.cudnn, "enabled", True),
            (torch.backends.cudnn, "benchmark", False),
            (torch.backends.mkldnn, "enabled", True),
            (torch.utils.deterministic, "fill_uninitialized_memory", False),
        ]:
            undo.callback(setattr, owner, switch, getattr(owner, switch))
            setattr(owner, switch, value)

        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        yield


def _turn_off_reduced_precision(undo: ExitStack) -> None:
    """PyTorch has older and newer switches for this, and a caller may have used either."""
    backends: Any = torch.backends
    newer = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    newer += [backends.mkldnn.matmul, backends.mkldnn.conv]
    for owner in newer:
        undo.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
    # The older getters raise once the newer switches disagree, and are then at their defaults.
    matmul, cudnn = "highest", True
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn = backends.cudnn.allow_tf32
    undo.callback(torch.set_float32_matmul_precision, matmul)
    undo.callback(setattr, backends.cudnn, "allow_tf32", cudnn)

    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    for owner in newer:
        owner.fp32_precision = "ieee"
    for device_type in ("cpu", "cuda"):
        if torch.is_autocast_enabled(device_type):
            undo.enter_context(torch.autocast(device_type, enabled=False))
